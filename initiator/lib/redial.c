#include "initiator/lib/redial.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include "initiator/lib/thread.h"

#define FIRST_BACKOFF_NS (10 * NS_PER_MS)
#define MAX_BACKOFF_NS (250 * NS_PER_MS)
/* While a volume changes owner, the targets answer at once, and the wait is short. */
#define MAX_STANDBY_BACKOFF_NS (40 * NS_PER_MS)
/* An attempt that has met a dead address must not use up the session's whole timeout. */
enum { STEP_TIMEOUT_MS = 3000 };

struct redial {
    struct link_plan plan;
    struct namespace_info volume;
    bool was_fenced;
    unsigned lost_index; /* of its place */
    uint64_t stale_until_ns, due_ns, backoff_ns;
    struct link *link;
    struct failure why;

    pid_t thread_pid; /* 0 if the caller has to make the attempts */
    pthread_mutex_t why_lock;
    atomic_bool over;
    atomic_uint holders;
};

static bool differ(const uuid_t first, const uuid_t second)
{
    return !uuid_is_null(first) && !uuid_is_null(second) && uuid_compare(first, second) != 0;
}

static bool check_volume(const struct namespace_info *was, const struct namespace_info *is,
                         struct failure *why)
{
    const char *change = differ(was->uuid, is->uuid) || differ(was->nguid, is->nguid) ? "identifier"
                         : was->block_shift != is->block_shift                        ? "block size"
                         : was->block_count > is->block_count                         ? "size"
                                                                                      : NULL;
    return !change || FAIL(why, -ESTALE, "the volume has come back with another %s", change);
}

static void try_to_open(struct redial *redial, struct failure *why)
{
    /* Keys may have been replaced. A program that has given up its privileges keeps the old. */
    struct credentials keys = {0};
    if (address_read_keys(&redial->plan.address, &keys, why))
        redial->plan.keys = keys;
    explicit_bzero(&keys, sizeof(keys));
    struct link *link = link_open(&redial->plan, why);
    if (link && check_volume(&redial->volume, &link->volume, why))
        redial->link = link;
    else
        link_free(link);
}

/* A target ends a session's earlier controllers, but knows nothing of another target's. */
static bool is_fenced(const struct redial *redial, const struct link *link)
{
    return redial->was_fenced && link->controller.fences &&
           (link->plan.place_index == redial->lost_index || link->volume.has_one_owner);
}

static void attempt(struct redial *redial)
{
    struct failure why;
    if (!redial->link)
        try_to_open(redial, &why);
    const struct link *link = redial->link;
    uint64_t now_ns = monotonic_ns();
    if (link)
        failure_set(&why, -ETIMEDOUT, "the target is back, but might yet store an earlier write");
    redial->due_ns = now_ns + redial->backoff_ns;
    redial->backoff_ns =
        MIN(2 * redial->backoff_ns, why.code == -EREMOTE ? MAX_STANDBY_BACKOFF_NS : MAX_BACKOFF_NS);
    pthread_mutex_lock(&redial->why_lock);
    redial->why = why;
    pthread_mutex_unlock(&redial->why_lock);
    redial->over =
        link ? is_fenced(redial, link) || now_ns >= redial->stale_until_ns : link_is_refusal(&why);
}

static void drop(struct redial *redial)
{
    if (--redial->holders)
        return;
    link_free(redial->link);
    if (redial->plan.memory_fd >= 0)
        close(redial->plan.memory_fd);
    explicit_bzero(&redial->plan.keys, sizeof(redial->plan.keys));
    free(redial);
}

static void *run(void *argument)
{
    struct redial *redial = argument;
    while (!redial->over && redial->holders > 1) {
        struct timespec due = timespec_of(redial->due_ns);
        (void)clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        if (redial->holders > 1)
            attempt(redial);
    }
    drop(redial);
    return NULL;
}

static void start_thread(struct redial *redial)
{
    pthread_mutex_init(&redial->why_lock, NULL);
    pthread_t thread;
    redial->holders = 2;
    bool started = transport_is_kernel && thread_start(&thread, "laneway-redial", run, redial);
    redial->thread_pid = started ? getpid() : 0;
    if (started)
        (void)pthread_detach(thread);
    else
        redial->holders = 1;
}

struct redial *redial_start(const struct link *lost, bool from_vm, int memory_fd,
                            uint64_t stale_until_ns)
{
    struct redial *redial = malloc(sizeof(*redial));
    if (!redial)
        return NULL;
    *redial = (struct redial){lost->plan,
                              lost->volume,
                              lost->controller.fences,
                              lost->plan.place_index,
                              stale_until_ns,
                              .backoff_ns = FIRST_BACKOFF_NS,
                              .why = {-ETIMEDOUT, "the target does not answer"}};
    struct link_plan *plan = &redial->plan;
    memcpy(plan->address.name, lost->controller.subsystem_nqn, sizeof(plan->address.name));
    plan->address.nsid = lost->volume.nsid;
    plan->step_timeout_ms = MIN(plan->options.timeout_ms, STEP_TIMEOUT_MS);
    plan->returning = lost->path != PATH_TCP;
    plan->local_index = plan->place_index;
    if (lost->why.code == -ETIMEDOUT)
        plan->shunned_until_ns[plan->place_index] = monotonic_ns() + STEP_TIMEOUT_MS * NS_PER_MS;
    if (lost->why.code == -EREMOTE)
        plan->place_index++;
    plan->from_vm = from_vm;
    plan->memory_fd = memory_fd < 0 ? -1 : fcntl(memory_fd, F_DUPFD_CLOEXEC, 0);
    if (!plan->returning)
        plan->address.path = PATH_TCP;
    start_thread(redial);
    return redial;
}

/* A forked child lacks the thread, and any link that it has made is the parent's. */
static void take_over_after_fork(struct redial *redial)
{
    if (!redial->thread_pid || redial->thread_pid == getpid())
        return;
    link_free(redial->link);
    redial->link = NULL;
    redial->over = false;
    start_thread(redial);
}

bool redial_poll(struct redial *redial, struct link **link, struct failure *why)
{
    take_over_after_fork(redial);
    if (!redial->thread_pid && monotonic_ns() >= redial->due_ns)
        attempt(redial);
    if (!redial->over)
        return false;
    *link = redial->link;
    *why = redial->why;
    redial->link = NULL;
    return true;
}

struct failure redial_cause(struct redial *redial)
{
    pthread_mutex_lock(&redial->why_lock);
    struct failure why = redial->why;
    pthread_mutex_unlock(&redial->why_lock);
    return why;
}

void redial_release(struct redial *redial)
{
    if (!redial)
        return;
    if (redial->thread_pid != getpid())
        redial->holders = 1;
    drop(redial);
}
