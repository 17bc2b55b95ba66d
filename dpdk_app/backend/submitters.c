#include "dpdk_app/backend/submitters.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ports/eal.h"

#define SURPLUS_IDLE_NS (2 * NS_PER_SECOND)
#define SLICE_NS (100 * NS_PER_US)
enum { KEPT_IDLE_THREADS = 2, STACK_BYTES = 256 * KIB };

/* A thread that is running a line, with what has come for that line meanwhile. */
struct runner {
    struct list link, queued;
    const struct line *line;
};

static void *work(void *argument);

/* The caller holds the lock. The thread begins idle. */
static bool add_thread(struct submitters *self)
{
    pthread_attr_t settings;
    pthread_t thread;
    pthread_attr_init(&settings);
    pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&settings, STACK_BYTES);
    bool made = pthread_create(&thread, &settings, work, self) == 0;
    pthread_attr_destroy(&settings);
    self->thread_count += made;
    self->idle_count += made;
    return made;
}

/* From Linux 6.12, a thread that asks for short slices takes the CPU as soon as it wakes. */
static void join_cpu(int cpu)
{
    (void)pthread_setname_np(pthread_self(), "submitter");
    if (cpu < 0) {
        eal_leave_polling_cpus();
        return;
    }
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    (void)sched_setaffinity(0, sizeof(only), &only);
    struct { /* the kernel's sched_attr, whose header conflicts with libc's */
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice, priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } share;
    if (syscall(SYS_sched_getattr, 0, &share, sizeof(share), 0) == 0) {
        share.runtime_ns = SLICE_NS;
        (void)syscall(SYS_sched_setattr, 0, &share, 0);
    }
}

/* False if the thread is to end. */
static bool await_work(struct submitters *self)
{
    for (unsigned idle_count; (idle_count = self->idle_count) > KEPT_IDLE_THREADS;) {
        struct timespec deadline = timespec_of(monotonic_ns() + SURPLUS_IDLE_NS);
        if (sem_clockwait(&self->wake, CLOCK_MONOTONIC, &deadline) == 0)
            return !self->stopping;
        if (atomic_compare_exchange_strong(&self->idle_count, &idle_count, idle_count - 1))
            return false;
    }
    while (sem_wait(&self->wake) != 0)
        continue;
    return !self->stopping;
}

static struct runner *runner_of(const struct submitters *self, const struct line *line)
{
    LIST_EACH (runner, &self->running, struct runner, link) {
        if (runner->line == line)
            return runner;
    }
    return NULL;
}

/* The caller holds the lock. Takes up a line if it has none, and gives each runner its own I/O. */
static void claim(struct submitters *self, struct runner *own)
{
    for (struct backend_io *io = io_stack_take(&self->handed); io; io = io->next) {
        io->line_link = (struct list){0};
        list_append(&self->unclaimed, &io->line_link);
    }
    LIST_EACH (io, &self->unclaimed, struct backend_io, line_link) {
        struct runner *runner = runner_of(self, io->line);
        if (!runner && !list_linked(&own->link)) {
            runner = own;
            own->line = io->line;
            list_prepend(&self->running, &own->link);
        }
        if (runner) {
            list_append(&runner->queued, &io->line_link);
            self->unclaimed_count--;
        }
    }
}

/* Returns the size of the next batch, which is 0 once the thread is idle. */
static unsigned take_batch(struct submitters *self, struct runner *own, struct backend_io **batch)
{
    unsigned count = 0;
    pthread_mutex_lock(&self->lock);
    if (list_empty(&own->queued))
        list_remove(&own->link);
    claim(self, own);
    LIST_EACH (io, &own->queued, struct backend_io, line_link) {
        list_remove(&io->line_link);
        batch[count++] = io;
        if (count == MAX_SUBMITTED_BATCH)
            break;
    }
    /* One that does not start now is tried again at the next batch. */
    if (count && !self->idle_count)
        add_thread(self);
    self->idle_count += !count;
    self->running_count += count != 0;
    self->looking_count--;
    pthread_mutex_unlock(&self->lock);
    return count;
}

static void *work(void *argument)
{
    struct submitters *self = argument;
    struct runner own = {0};
    struct backend_io *batch[MAX_SUBMITTED_BATCH];
    list_init(&own.queued);
    join_cpu(self->cpu);
    while (await_work(self)) {
        for (unsigned count; (count = take_batch(self, &own, batch));) {
            own.line->run(batch, count);
            self->looking_count++;
            self->running_count--;
        }
    }
    pthread_mutex_lock(&self->lock);
    self->thread_count--;
    pthread_cond_signal(&self->ended);
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

void submitters_init(struct submitters *self, int cpu)
{
    *self = (struct submitters){
        .cpu = cpu, .lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};
    sem_init(&self->wake, 0, 0);
    list_init(&self->unclaimed);
    list_init(&self->running);
}

bool submitters_start(struct submitters *self)
{
    if (self->started)
        return true;
    pthread_mutex_lock(&self->lock);
    self->started = add_thread(self);
    pthread_mutex_unlock(&self->lock);
    return self->started;
}

void submitters_stop(struct submitters *self)
{
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    for (unsigned i = 0; i < self->thread_count; i++)
        sem_post(&self->wake);
    while (self->thread_count)
        pthread_cond_wait(&self->ended, &self->lock);
    pthread_mutex_unlock(&self->lock);
}

void submitters_add(struct submitters *self, const struct line *line, struct backend_io *io)
{
    io->line = line;
    self->unclaimed_count++;
    io_stack_push(&self->handed, io);
}

void submitters_flush(struct submitters *self)
{
    if (!atomic_load_explicit(&self->unclaimed_count, memory_order_relaxed))
        return;
    unsigned idle_count = self->idle_count;
    if (self->looking_count) {
        sched_yield();
    } else if (idle_count &&
               atomic_compare_exchange_strong(&self->idle_count, &idle_count, idle_count - 1)) {
        self->looking_count++;
        sem_post(&self->wake);
    }
}
