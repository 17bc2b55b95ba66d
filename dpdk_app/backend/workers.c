#include "dpdk_app/backend/workers.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <rte_ring.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "dpdk_app/runtime/core.h"
#include "ports/eal.h"

#define MAX_WAITING_PROBABILITY 0.2
/* More than a core can have in flight on one device. */
enum { SLOTS_PER_CORE = 2048 };
enum { EPOCH_MS = REST_A_WHILE };

struct worker {
    struct workers *pool;
    pthread_t thread;
    _Atomic pid_t tid;
    struct rte_ring *jobs;
    sem_t wake;
    atomic_bool idle;
    _Atomic uint64_t finished_count, busy_ns, busy_since_ns;
};

struct totals {
    uint64_t arrived_count, finished_count, busy_ns, running_ns, preempted_ns;
};

struct workers {
    worker_job_fn *run;
    void (*resume)(struct backend_io *io, int error);
    atomic_uint count, started_count; /* those past `count` are given nothing more */
    atomic_bool stopping;
    _Atomic uint64_t arrived_count;
    struct totals last_epoch;
    struct worker all[MAX_WORKERS];
};

static unsigned fixed_count;
static bool busy;

static struct backend_io *find_job(struct worker *worker)
{
    struct workers *pool = worker->pool;
    unsigned index = worker - pool->all, started = MAX(pool->started_count, index + 1);
    void *io;
    for (unsigned i = 0; i < (index < pool->count ? started : 1); i++) {
        if (rte_ring_dequeue(pool->all[(index + i) % started].jobs, &io) == 0)
            return io;
    }
    return NULL;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    worker->tid = gettid();
    eal_leave_polling_cpus();
    while (!worker->pool->stopping) {
        struct backend_io *io = find_job(worker);
        if (!io) {
            /* Matches the fence in workers_submit. */
            if (atomic_exchange(&worker->idle, true))
                (void)sem_wait(&worker->wake);
            atomic_thread_fence(memory_order_seq_cst);
            continue;
        }
        worker->idle = false;
        uint64_t start_ns = monotonic_ns();
        worker->busy_since_ns = start_ns;
        int error = worker->pool->run(io);
        worker->busy_since_ns = 0;
        worker->busy_ns += monotonic_ns() - start_ns;
        worker->finished_count++;
        backend_return(io, worker->pool->resume, error);
    }
    return NULL;
}

static bool wake(struct worker *worker)
{
    return worker->idle && atomic_exchange(&worker->idle, false) && sem_post(&worker->wake) == 0;
}

void workers_submit(struct workers *workers, struct backend_io *io)
{
    unsigned count = workers->count, first = io->origin->next_worker++ % count;
    atomic_fetch_add_explicit(&workers->arrived_count, 1, memory_order_relaxed);
    RTE_VERIFY(rte_ring_enqueue(workers->all[first].jobs, io) == 0);
    atomic_thread_fence(memory_order_seq_cst);
    for (unsigned i = 0; i < count && !wake(&workers->all[(first + i) % count]); i++)
        continue;
}

static bool start_worker(struct workers *workers)
{
    struct worker *worker = &workers->all[workers->started_count];
    unsigned slots = rte_align32pow2(SLOTS_PER_CORE * core_count);
    worker->pool = workers;
    worker->jobs = aligned_alloc(RTE_CACHE_LINE_SIZE, rte_ring_get_memsize(slots));
    if (!worker->jobs || rte_ring_init(worker->jobs, "jobs", slots, 0) != 0 ||
        sem_init(&worker->wake, 0, 0) != 0 ||
        pthread_create(&worker->thread, NULL, work, worker) != 0) {
        free(worker->jobs);
        return false;
    }
    workers->started_count++;
    return true;
}

static void resize(struct workers *workers, unsigned count)
{
    while (workers->started_count < count && start_worker(workers))
        continue;
    unsigned before = workers->count;
    workers->count = MIN(count, workers->started_count);
    for (unsigned i = before; i < workers->count; i++)
        wake(&workers->all[i]);
}

static struct poller adapter;

struct workers *workers_create(worker_job_fn *run, void (*resume)(struct backend_io *, int))
{
    struct workers *workers = calloc(1, sizeof(*workers));
    if (!workers)
        return NULL;
    workers->run = run;
    workers->resume = resume;
    core_add_poller(CONTROL_CORE, &adapter);
    resize(workers, fixed_count ?: 1);
    if (workers->count)
        return workers;
    free(workers);
    return NULL;
}

void workers_destroy(struct workers *workers)
{
    if (!workers)
        return;
    workers->stopping = true;
    for (unsigned i = 0; i < workers->started_count; i++) {
        sem_post(&workers->all[i].wake);
        pthread_join(workers->all[i].thread, NULL);
    }
    for (unsigned i = 0; i < workers->started_count; i++)
        free(workers->all[i].jobs);
    free(workers);
}

unsigned workers_count(const struct workers *workers)
{
    return workers->count;
}

unsigned erlang_servers(double load)
{
    double blocking = 1; /* Erlang B, from which C follows */
    for (unsigned count = 1; count < MAX_WORKERS; count++) {
        blocking = load * blocking / (count + load * blocking);
        double utilisation = load / count;
        if (utilisation < 1 &&
            blocking / (1 - utilisation * (1 - blocking)) <= MAX_WAITING_PROBABILITY)
            return count;
    }
    return MAX_WORKERS;
}

static void add_scheduler_times(const struct worker *worker, struct totals *totals)
{
    char text[96], *rest;
    (void)snprintf(text, sizeof(text), "/proc/self/task/%d/schedstat", worker->tid);
    FILE *file = fopen(text, "re");
    if (!file)
        return;
    if (fgets(text, sizeof(text), file)) {
        totals->running_ns += strtoull(text, &rest, 10);
        totals->preempted_ns += strtoull(rest, NULL, 10);
    }
    (void)fclose(file);
}

static double measure_load(struct workers *workers, uint64_t now_ns, uint64_t epoch_ns)
{
    struct totals before = workers->last_epoch, now = {workers->arrived_count};
    if (now.arrived_count == before.finished_count)
        return 0;
    for (unsigned i = 0; i < workers->started_count; i++) {
        const struct worker *worker = &workers->all[i];
        now.finished_count += worker->finished_count;
        now.busy_ns += worker->busy_ns + now_ns - MIN(worker->busy_since_ns ?: now_ns, now_ns);
        add_scheduler_times(worker, &now);
    }
    workers->last_epoch = now;
#define SPENT(field) ((double)(int64_t)(now.field - before.field))
    /* Waiting for a CPU is not service: more workers would only lengthen it. */
    double service_ns =
        MAX(SPENT(busy_ns) - SPENT(preempted_ns), MIN(SPENT(running_ns), SPENT(busy_ns))) /
        MAX(SPENT(finished_count), workers->count);
    /* What is still waiting has to be served in the next epoch too. */
    double job_count =
        SPENT(arrived_count) + (double)(int64_t)(now.arrived_count - now.finished_count);
#undef SPENT
    return MAX(job_count * service_ns / (double)epoch_ns, 0);
}

static bool adapt(struct poller *poller, struct core *core)
{
    (void)poller;
    static uint64_t last_ns;
    uint64_t now_ns = core->now_ns;
    if (now_ns - last_ns < EPOCH_MS * NS_PER_MS)
        return false;
    busy = false;
    LIST_EACH (device, &devices, struct device, link) {
        struct workers *workers = device->workers;
        if (!workers)
            continue;
        double load = measure_load(workers, now_ns, now_ns - last_ns);
        busy |= load > 0;
        /* One quiet epoch proves little, so they retire by quarters. */
        resize(workers, fixed_count ?: MAX(erlang_servers(load), workers->count * 3 / 4));
    }
    last_ns = now_ns;
    return false;
}

static enum rest rest_between_epochs(struct poller *poller, const struct core *core)
{
    (void)poller;
    (void)core;
    return busy ? REST_A_WHILE : REST_FREELY;
}

static struct poller adapter = {.poll = adapt, .rest = rest_between_epochs};

void workers_fix_count(unsigned count)
{
    fixed_count = count;
}
