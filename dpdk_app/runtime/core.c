#include "dpdk_app/runtime/core.h"

#include <errno.h>
#include <pthread.h>
#include <rte_ring.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/memory.h"
#include "dpdk_app/runtime/mechanisms.h"

/* Each queue or guest's thread has at most one message under way, and so has RPC: posting cannot
 * fail. */
#define INBOX_SLOTS (2 * MAX_CONNECTIONS)
_Static_assert(INBOX_SLOTS > MAX_CONNECTIONS + MAX_LOCAL_CLIENTS + MAX_VIRTQUEUES + 2 * MAX_GUESTS +
                                 MAX_CORES,
               "inboxes");
#define YIELD_AFTER_IDLE_NS (200 * NS_PER_US)
#define YIELD_FOR_DISK_NS (20 * NS_PER_US)
#define MIN_SPIN_NS (500 * NS_PER_US)
#define TURN_PERIOD_NS (60 * NS_PER_SECOND)
#define MAX_SPIN_NS (20 * NS_PER_MS)
enum { EVENTS_PER_POLL = 256, PROBES_PER_POLL = 8, CONTROL_SLEEP_MS = 100 };

struct core *cores[MAX_CORES];
unsigned core_count;
atomic_uint mechanisms_off;

static void clear_wake(struct watcher *watcher, uint32_t epoll_events)
{
    (void)epoll_events;
    eventfd_t count;
    (void)eventfd_read(CONTAINER_OF(watcher, struct core, wake_watcher)->wake_fd, &count);
}

bool core_add(int cpu, struct failure *why)
{
    struct core *core = memory_reserve(sizeof(*core));
    if (!core)
        return FAIL(why, -ENOMEM, "no memory for a core");
    core->index = core_count;
    core->cpu = cpu;
    cores[core_count++] = core;
    core->spin_ns = MAX_SPIN_NS;
    list_init(&core->pollers);

    char name[RTE_RING_NAMESIZE];
    (void)snprintf(name, sizeof(name), "inbox%u", core->index);
    core->inbox = rte_ring_create(name, INBOX_SLOTS, SOCKET_ID_ANY, RING_F_SC_DEQ);
    core->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    core->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    core->wake_watcher.ready = clear_wake;
    if (!core->inbox || !core_watch(core, core->wake_fd, EPOLLIN, &core->wake_watcher))
        return FAIL(why, -ENOMEM, "cannot set up core %u: %s", core->index, strerror(errno));
    return true;
}

void cores_drop_pollers(void)
{
    for (unsigned i = 0; i < core_count; i++) {
        LIST_EACH (poller, &cores[i]->pollers, struct poller, link)
            list_remove(&poller->link);
    }
}

void cores_destroy(void)
{
    while (core_count) {
        struct core *core = cores[--core_count];
        close(core->wake_fd);
        close(core->epoll_fd);
        rte_ring_free(core->inbox);
        memory_release(core, sizeof(*core));
    }
}

bool core_watch(struct core *core, int fd, uint32_t epoll_events, struct watcher *watcher)
{
    struct epoll_event event = {.events = epoll_events, .data.ptr = watcher};
    return epoll_ctl(core->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

void core_unwatch(struct core *core, int fd)
{
    (void)epoll_ctl(core->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

void core_wake(struct core *core)
{
    /* Orders our news before the look at `asleep`; sleep_for has the matching fence. */
    atomic_thread_fence(memory_order_seq_cst);
    if (core->asleep)
        (void)eventfd_write(core->wake_fd, 1);
}

void core_post(struct core *core, struct message *message)
{
    RTE_VERIFY(rte_ring_enqueue(core->inbox, message) == 0);
    core_wake(core);
}

void core_stop(struct core *core)
{
    core->stopping = true;
    core_wake(core);
}

struct call {
    struct message message;
    void (*function)(struct core *, void *);
    void *argument;
    sem_t done;
};

static void deliver_call(struct message *message, struct core *core)
{
    struct call *call = CONTAINER_OF(message, struct call, message);
    call->function(core, call->argument);
    sem_post(&call->done);
}

void core_call(struct core *core, void (*function)(struct core *, void *), void *argument)
{
    struct call call = {.message = {deliver_call}, .function = function, .argument = argument};
    sem_init(&call.done, 0, 0);
    core_post(core, &call.message);
    while (sem_wait(&call.done) != 0)
        continue;
    sem_destroy(&call.done);
}

static void do_nothing(struct core *core, void *argument)
{
    (void)core;
    (void)argument;
}

void cores_synchronize(void)
{
    for (unsigned i = 1; i < core_count; i++)
        core_call(cores[i], do_nothing, NULL);
}

static struct {
    struct message messages[MAX_CORES];
    pthread_barrier_t barrier;
} pause_state;

static void deliver_pause(struct message *message, struct core *core)
{
    (void)message;
    (void)core;
    pthread_barrier_wait(&pause_state.barrier);
    pthread_barrier_wait(&pause_state.barrier);
}

void cores_pause_for(void (*function)(void *), void *argument)
{
    pthread_barrier_init(&pause_state.barrier, NULL, core_count);
    for (unsigned i = 1; i < core_count; i++) {
        pause_state.messages[i].deliver = deliver_pause;
        core_post(cores[i], &pause_state.messages[i]);
    }
    pthread_barrier_wait(&pause_state.barrier);
    function(argument);
    pthread_barrier_wait(&pause_state.barrier);
    pthread_barrier_destroy(&pause_state.barrier);
}

bool core_step(struct core *core, uint64_t now_ns)
{
    core->last_step_ns = core->now_ns;
    core->now_ns = now_ns;
    bool worked = false;
    void *message;
    if (rte_ring_dequeue(core->inbox, &message) == 0) {
        ((struct message *)message)->deliver(message, core);
        worked = true;
    }
    LIST_EACH (poller, &core->pollers, struct poller, link)
        worked |= poller->poll(poller, core);
    return core->server->poll(core->server, core) || worked;
}

static void poll_events(struct core *core, int timeout_ms)
{
    struct epoll_event events[EVENTS_PER_POLL];
    int count = epoll_wait(core->epoll_fd, events, EVENTS_PER_POLL, timeout_ms);
    for (int i = 0; i < count; i++) {
        struct watcher *watcher = events[i].data.ptr;
        watcher->ready(watcher, events[i].events);
    }
}

static void sleep_for(struct core *core)
{
    enum rest rest = core == CONTROL_CORE ? (enum rest)CONTROL_SLEEP_MS : REST_FREELY;
    core->asleep = true;
    atomic_thread_fence(memory_order_seq_cst);
    LIST_EACH (poller, &core->pollers, struct poller, link) {
        if (poller->expecting)
            rest = MIN(rest, REST_BRIEFLY);
        if (poller->rest)
            rest = MIN(rest, poller->rest(poller, core));
    }
    if (!rte_ring_empty(core->inbox) || core->stopping)
        rest = REST_NOT;
    poll_events(core, rest == REST_FREELY ? -1 : (int)rest);
    LIST_EACH (poller, &core->pollers, struct poller, link) {
        if (poller->rise)
            poller->rise(poller);
    }
    core->asleep = false;
}

/* Polling is worth its cost only through the gaps that it can outlast. */
static void fit_spin(struct core *core, uint64_t gap_ns)
{
    if (!mechanism_is_on(MECHANISM_ADAPTIVE_POLLING))
        core->spin_ns = MAX_SPIN_NS;
    else if (gap_ns > MAX_SPIN_NS)
        core->spin_ns = MAX(core->spin_ns / 2, MIN_SPIN_NS);
    else if (gap_ns > core->spin_ns / 2)
        core->spin_ns = MIN(4 * gap_ns, MAX_SPIN_NS);
}

static void note_turn(struct core *core, uint64_t began_ns, uint64_t now_ns)
{
    uint64_t period = now_ns / TURN_PERIOD_NS;
    __auto_type longest = &core->longest_turns[period % 2];
    if (now_ns - began_ns > longest->ns || longest->period != period) {
        longest->ns = now_ns - began_ns;
        longest->period = period;
    }
}

uint64_t core_longest_turn_ns(const struct core *core)
{
    uint64_t period = monotonic_ns() / TURN_PERIOD_NS, most_ns = 0;
    for (unsigned i = 0; i < ARRAY_LENGTH(core->longest_turns); i++) {
        if (core->longest_turns[i].period + 1 >= period)
            most_ns = MAX(most_ns, core->longest_turns[i].ns);
    }
    return most_ns;
}

void core_run(struct core *core)
{
    uint64_t last_work_ns = 0, began_ns = monotonic_ns();
    for (unsigned probes = 0; !core->stopping;) {
        uint64_t now_ns = monotonic_ns();
        note_turn(core, began_ns, now_ns);
        began_ns = now_ns;
        bool worked = core_step(core, now_ns);
        if (worked) {
            fit_spin(core, now_ns - last_work_ns);
            last_work_ns = now_ns;
        }
        uint64_t idle_ns = now_ns - last_work_ns;
        if (!worked && (core == CONTROL_CORE || idle_ns > core->spin_ns)) {
            note_turn(core, began_ns, monotonic_ns());
            sleep_for(core);
            began_ns = monotonic_ns();
            continue;
        }
        /* The host may need this very CPU, and so may a thread that the disk has woken. */
        if (idle_ns > (core->shares_cpu ? YIELD_FOR_DISK_NS : YIELD_AFTER_IDLE_NS))
            sched_yield();
        if (!worked && idle_ns < YIELD_AFTER_IDLE_NS && core->probe &&
            mechanism_is_on(MECHANISM_ADAPTIVE_POLLING) && ++probes % PROBES_PER_POLL &&
            core->probe(core))
            continue;
        poll_events(core, 0);
    }
}
