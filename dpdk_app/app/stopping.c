#include "dpdk_app/app/stopping.h"

#include <string.h>

#include "dpdk_app/control/retirement.h"
#include "dpdk_app/runtime/log.h"
#include "dpdk_app/transport/shm/client.h"
#include "dpdk_app/transport/tcp/connection.h"
#include "dpdk_app/transport/tcp/listener.h"

enum { ANSWER_TIMEOUT_S = 5, BACKEND_TIMEOUT_S = 20, FLUSH_TIMEOUT_S = 60 };
#define CHECK_INTERVAL_NS NS_PER_MS

static bool stopping;

bool target_is_stopping(void)
{
    return stopping;
}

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
        connections_drain(core);
        local_clients_drain(core);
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
        if (!queue->drained && !queue->cancelled)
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
    listeners_stop_accepting();
    connections_close_strangers();
    if (!wait_for(all_are_answered, ANSWER_TIMEOUT_S))
        log_line("%u controllers still have commands after %d s; their hosts must send those again",
                 release_answered_hosts(), ANSWER_TIMEOUT_S);
}

/* ---- Ending sessions ---- */

static bool all_have_left(void)
{
    connections_cancel_all();
    return !grants_count() && !connections_count() && !retirements_pending(0, retirements_mark());
}

static bool end_sessions(void)
{
    grants_end(NULL, 0);
    if (wait_for(all_have_left, BACKEND_TIMEOUT_S))
        return true;
    log_vital("a backend did not finish its I/O in %d s; stopping without it", BACKEND_TIMEOUT_S);
    LIST_EACH (volume, &volumes, struct volume, link) {
        if (volume->device && volume->device->command_count)
            log_vital("the device of volume \"%s\" still has commands", volume->name);
    }
    return false;
}

/* ---- Flushing: all at once, so that a slow disk keeps no other from it ---- */

static unsigned pending_flush_count, failed_flush_count;

static void flush_done(struct backend_io *io, int error)
{
    if (error)
        log_vital("cannot flush volume \"%s\": %s; writes that no host had flushed may be lost",
                  io->volume->name, strerror(-error));
    failed_flush_count += error != 0;
    pending_flush_count--;
    io->volume = NULL;
}

static bool all_are_flushed(void)
{
    return !pending_flush_count;
}

static bool has_own_storage(const struct volume *volume)
{
    return volume->path && !volume->base && !volume->read_only && !volume_is_standby(volume);
}

/* False if one is still under way. */
static bool flush_volumes(void)
{
    LIST_EACH (volume, &volumes, struct volume, link) {
        if (!has_own_storage(volume))
            continue;
        volume->last_flush =
            (struct backend_io){.operation = IO_FLUSH, .volume = volume, .done = flush_done};
        pending_flush_count++;
        volume->backend->submit(&volume->last_flush, &CONTROL_CORE->dispatcher.backends);
    }
    if (wait_for(all_are_flushed, FLUSH_TIMEOUT_S))
        return true;
    LIST_EACH (volume, &volumes, struct volume, link) {
        if (volume->last_flush.volume)
            log_vital("cannot flush volume \"%s\": it did not finish in %d s", volume->name,
                      FLUSH_TIMEOUT_S);
    }
    return false;
}

enum stop_outcome target_stop_serving(void)
{
    stopping = true;
    answer_taken_commands();
    bool idle = end_sessions();
    if (!flush_volumes() || !idle)
        return STOPPED_STUCK;
    return failed_flush_count ? STOPPED_UNFLUSHED : STOPPED_CLEANLY;
}
