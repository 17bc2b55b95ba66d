#include "dpdk_app/backend/spdk/runners.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "dpdk_app/backend/spdk/messages.h"
#include "ports/eal.h"

/* Nothing announces a message or a completion to the steward, so it looks this often. */
#define BUSY_NAP_NS (50 * NS_PER_US)
#define QUIET_NAP_NS NS_PER_MS
#define IDLE_NAP_NS (10 * NS_PER_MS)
#define QUIET_AFTER_NS (2 * NS_PER_MS)
#define IDLE_AFTER_NS NS_PER_SECOND

/* A thread that a module made, as RAID does to rebuild. It lies in that thread's context. */
struct adopted {
    struct list link;
};

struct runner runners[MAX_CORES];

static struct {
    pthread_t thread;
    int wake_fd;
    atomic_bool stopping, adopting;
    struct list adopted;
} steward = {.adopted = {&steward.adopted, &steward.adopted}};

static struct {
    struct runner *runner;
    int result;
    atomic_bool finished;
} errand_state;

static void adopt(void *thread)
{
    struct adopted *adopted = spdk_thread_get_ctx(thread);
    *adopted = (struct adopted){0};
    list_append(&steward.adopted, &adopted->link);
}

static int thread_made(struct spdk_thread *thread)
{
    if (steward.adopting)
        steward_post(adopt, thread);
    return 0;
}

static bool poll_adopted(void)
{
    bool worked = false;
    LIST_EACH (adopted, &steward.adopted, struct adopted, link) {
        struct spdk_thread *thread = spdk_thread_get_from_ctx(adopted);
        worked |= spdk_thread_poll(thread, 0, 0) > 0;
        if (spdk_thread_is_exited(thread)) {
            list_remove(&adopted->link);
            spdk_thread_destroy(thread);
        }
    }
    return worked;
}

static uint64_t nap_ns(uint64_t since_work_ns)
{
    if (STEWARD->in_flight || since_work_ns < QUIET_AFTER_NS)
        return BUSY_NAP_NS;
    return since_work_ns < IDLE_AFTER_NS ? QUIET_NAP_NS : IDLE_NAP_NS;
}

static void *run_steward(void *unused)
{
    eal_leave_polling_cpus();
    uint64_t last_work_ns = 0;
    while (!steward.stopping) {
        bool worked = spdk_thread_poll(STEWARD->thread, 0, 0) > 0;
        worked |= poll_adopted();
        messages_pass_on();
        uint64_t now_ns = monotonic_ns();
        if (worked) {
            last_work_ns = now_ns;
            continue;
        }
        struct timespec nap = timespec_of(nap_ns(now_ns - last_work_ns));
        if (ppoll(&(struct pollfd){steward.wake_fd, POLLIN, 0}, 1, &nap, NULL) > 0)
            (void)eventfd_read(steward.wake_fd, &(eventfd_t){0});
    }
    return unused;
}

void steward_post(spdk_msg_fn function, void *argument)
{
    spdk_thread_send_msg(STEWARD->thread, function, argument);
    (void)eventfd_write(steward.wake_fd, 1);
}

static bool poll_on_core(struct poller *poller, struct core *core)
{
    (void)core;
    return spdk_thread_poll(CONTAINER_OF(poller, struct runner, poller)->thread, 0, 0) > 0;
}

/* Even an idle thread must answer SPDK's messages and run its timers. */
static enum rest rest_on_core(struct poller *poller, const struct core *core)
{
    (void)core;
    return CONTAINER_OF(poller, struct runner, poller)->in_flight ? REST_NOT : REST_BRIEFLY;
}

static void join_core(struct core *core, void *argument)
{
    struct runner *runner = argument;
    runner->poller = (struct poller){.poll = poll_on_core, .rest = rest_on_core};
    spdk_set_thread(runner->thread);
    list_append(&core->pollers, &runner->poller.link);
}

int runners_start(void)
{
    int error = spdk_thread_lib_init(thread_made, sizeof(struct adopted));
    for (unsigned i = 0; !error && i < core_count; i++) {
        char name[32];
        (void)snprintf(name, sizeof(name), "laneway%u", i);
        runners[i].thread = spdk_thread_create(name, NULL);
        error = runners[i].thread ? 0 : -ENOMEM;
    }
    if (error)
        return error;
    steward.adopting = true;
    steward.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    error =
        steward.wake_fd < 0 ? -errno : -pthread_create(&steward.thread, NULL, run_steward, NULL);
    for (unsigned i = 1; !error && i < core_count; i++)
        core_call(cores[i], join_core, &runners[i]);
    return error;
}

/* The process is ending, and takes SPDK's threads with it. */
void runners_stop(void)
{
    steward.stopping = true;
    pthread_join(steward.thread, NULL);
    close(steward.wake_fd);
}

int errand_run(struct runner *runner, spdk_msg_fn errand, void *argument)
{
    errand_state.runner = runner;
    errand_state.finished = false;
    if (runner == STEWARD) {
        steward_post(errand, argument);
    } else {
        spdk_thread_send_msg(runner->thread, errand, argument);
        core_wake(cores[runner - runners]);
    }
    while (!errand_state.finished) {
        /* Volumes are closed last of all, when no data core is left to poll. */
        for (unsigned i = 1; i < core_count; i++) {
            if (cores[i]->stopping)
                spdk_thread_poll(runners[i].thread, 0, 0);
        }
        usleep(BUSY_NAP_NS / NS_PER_US);
    }
    return errand_state.result;
}

void errand_finish(int result)
{
    errand_state.result = result;
    errand_state.finished = true;
}

int errand_run_everywhere(spdk_msg_fn errand, void *argument)
{
    int first_error = 0;
    for (unsigned i = core_count; i--;) {
        int error = errand_run(&runners[i], errand, argument);
        first_error = first_error ?: error;
    }
    return first_error;
}

struct runner *errand_runner(void)
{
    return errand_state.runner;
}
