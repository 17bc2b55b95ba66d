#include "dpdk_app/app/stopping.h"

#include <string.h>

#include "dpdk_app/control/operation.h"
#include "dpdk_app/control/removal.h"
#include "dpdk_app/nvme/readiness.h"
#include "dpdk_app/runtime/log.h"
#include "dpdk_app/transport/shm/grant.h"
#include "dpdk_app/transport/tcp/connection.h"
#include "dpdk_app/transport/tcp/listener.h"
#include "dpdk_app/transport/vhost/guest.h"

enum { HANDOVER_TIMEOUT_S = 5, ANSWER_TIMEOUT_S = 5, BACKEND_TIMEOUT_S = 20, FLUSH_TIMEOUT_S = 60 };
#define CHECK_INTERVAL_NS NS_PER_MS

struct wait {
    struct poller poller;
    bool (*is_over)(void);
    uint64_t deadline_ns;
};

static bool end_wait_if_over(struct poller *poller, struct core *core)
{
    const struct wait *wait = CONTAINER_OF(poller, struct wait, poller);
    if (wait->is_over() || core->now_ns > wait->deadline_ns)
        core_stop(core);
    return false;
}

/* Runs the control core meanwhile. False if the time ran out. */
static bool wait_for(bool (*is_over)(void), unsigned timeout_s)
{
    struct wait wait = {{.poll = end_wait_if_over, .expecting = true},
                        is_over,
                        monotonic_ns() + timeout_s * NS_PER_SECOND};
    list_append(&CONTROL_CORE->pollers, &wait.poller.link);
    CONTROL_CORE->stopping = false;
    core_run(CONTROL_CORE);
    list_remove(&wait.poller.link);
    return is_over();
}

/* ---- Handing shared volumes over ---- */

static bool all_are_handed_over(void)
{
    LIST_EACH (sharing, &sharings, struct sharing, link) {
        if (sharing->handover == HANDOVER_UNDER_WAY)
            return false;
    }
    return true;
}

static void hand_volumes_over(void)
{
    LIST_EACH (sharing, &sharings, struct sharing, link) {
        if (sharing->has_one_owner)
            sharing->ops->hand_over(sharing, true);
    }
    if (!list_empty(&sharings) && !wait_for(all_are_handed_over, HANDOVER_TIMEOUT_S))
        log_line("could not hand every volume over in %d s", HANDOVER_TIMEOUT_S);
}

/* ---- Answering what has been taken ---- */

static struct drainer {
    struct message message;
    struct poller poller;
    uint64_t next_check_ns;
} drainers[MAX_CORES];

static bool drain_queues(struct poller *poller, struct core *core)
{
    struct drainer *drainer = CONTAINER_OF(poller, struct drainer, poller);
    if (core->now_ns >= drainer->next_check_ns) {
        io_queues_drain(dispatchers[core->index]);
        drainer->next_check_ns = core->now_ns + CHECK_INTERVAL_NS;
    }
    return false;
}

static void begin_draining(struct message *message, struct core *core)
{
    struct drainer *drainer = CONTAINER_OF(message, struct drainer, message);
    drainer->poller = (struct poller){.poll = drain_queues, .expecting = true};
    list_append(&core->pollers, &drainer->poller.link);
}

static bool owes_answers(const struct controller *controller)
{
    LIST_EACH (queue, &controller->io_queues, struct nvme_queue, link) {
        if (!queue->io.drained && !queue->io.cancelled)
            return true;
    }
    return false;
}

/*
 * A host that loses one queue gives up on them all, so they end together. It need not wait for
 * other hosts, though: it may have another target to turn to.
 */
static unsigned release_answered_hosts(void)
{
    unsigned owing_count = 0;
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
            if (owes_answers(controller))
                owing_count++;
            else
                controller_cancel(controller);
        }
    }
    return owing_count;
}

static bool all_are_answered(void)
{
    return !release_answered_hosts();
}

static void answer_taken_commands(void)
{
    for (unsigned i = 1; i < core_count; i++) {
        drainers[i].message.deliver = begin_draining;
        core_post(cores[i], &drainers[i].message);
    }
    connections_close_unassociated();
    if (!wait_for(all_are_answered, ANSWER_TIMEOUT_S))
        log_line("%u controllers still have commands after %d s; their hosts must send those again",
                 release_answered_hosts(), ANSWER_TIMEOUT_S);
}

/* ---- Ending sessions ---- */

static bool all_have_left(void)
{
    connections_cancel_all();
    LIST_EACH (guest, &guests, struct guest, link)
        guest_cancel(guest);
    return !grants_count() && !connections_count() && list_empty(&guests);
}

static bool end_sessions(void)
{
    grants_end(NULL, 0);
    if (wait_for(all_have_left, BACKEND_TIMEOUT_S))
        return true;
    log_vital("a backend did not finish its I/O in %d s; stopping without it", BACKEND_TIMEOUT_S);
    LIST_EACH (volume, &volumes, struct volume, link) {
        if (volume->device && volume->device->load.command_count)
            log_vital("the device of volume \"%s\" still has commands", volume->name);
    }
    return false;
}

/* ---- Closing: all at once, so that a slow disk keeps no other from its flush ---- */

static unsigned stuck_flush_count;

static void stuck_flushed(struct backend_io *io, int error)
{
    if (error)
        log_vital("cannot flush volume \"%s\": %s", io->volume->name, strerror(-error));
    stuck_flush_count--;
}

/* One whose device still has commands cannot be closed, but its cache may yet be saved. */
static void only_flush_stuck_volumes(void)
{
    LIST_EACH (volume, &volumes, struct volume, link) {
        if (!volume->device || !volume->device->load.command_count || volume->phase != VOLUME_OPEN)
            continue;
        volume_withdraw(volume);
        stuck_flush_count++;
        if (!volume_flush_cache(volume, stuck_flushed))
            stuck_flush_count--;
    }
}

static bool all_are_closed(void)
{
    return !operations_pending() && !stuck_flush_count;
}

static enum stop_outcome close_volumes(void)
{
    outcome_begin();
    while (!list_empty(&volumes))
        remove_volume(CONTAINER_OF(volumes.next, struct volume, link));
    struct outcome *outcome = outcome_end();
    bool closed = wait_for(all_are_closed, FLUSH_TIMEOUT_S), failed = outcome && outcome->why.code;
    json_t *pending = operations_describe(), *each;
    size_t index;
    json_array_foreach (pending, index, each)
        log_vital("gave up after %d s on waiting for %s", FLUSH_TIMEOUT_S,
                  json_string_value(json_object_get(each, "text")));
    json_decref(pending);
    outcome_abandon(outcome);
    return !closed ? STOPPED_STUCK : failed ? STOPPED_UNFLUSHED : STOPPED_CLEANLY;
}

enum stop_outcome target_stop_serving(void)
{
    target_is_stopping = true;
    listeners_stop_accepting();
    hand_volumes_over();
    answer_taken_commands();
    bool idle = end_sessions();
    if (!idle)
        only_flush_stuck_volumes();
    enum stop_outcome outcome = close_volumes();
    return idle ? outcome : STOPPED_STUCK;
}
