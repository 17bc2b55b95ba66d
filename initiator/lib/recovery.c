/* A session that loses its link: the pause, the new link, and giving up. */
#include <errno.h>
#include <string.h>
#include <uuid/uuid.h>

#include "initiator/lib/session.h"

/* A request that is in flight at so many losses may be their cause. */
enum { MAX_RESUBMISSIONS = 10 };

static uint64_t timeout_ns(const struct laneway *session)
{
    return session->options.timeout_ms * NS_PER_MS;
}

void session_take_link(struct laneway *session, struct link *link)
{
    link_free(session->link);
    session->link = link;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        session->channels[lane].queue = link->queues[lane];
}

void session_disconnect(struct laneway *session, bool orderly)
{
    descriptor_forget(session);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        session->channels[lane] = (struct channel){.backlog = session->channels[lane].backlog};
    redial_release(session->redial);
    session->redial = NULL;
    if (session->link)
        link_close(session->link, orderly);
}

static void end(struct laneway *session)
{
    session->error = session_error(session);
    session_disconnect(session, false);
    arena_make_private(&session->arena);
    for (uint32_t i = 0; i < session->options.queue_depth; i++) {
        if (session->requests[i].unfinished)
            request_fail(session, &session->requests[i], session->error);
    }
}

static void give_up(struct laneway *session, int code, const struct failure *cause)
{
    struct failure loss = session->why;
    failure_set(&session->why, code, "%.200s; reconnecting failed: %.500s", loss.text, cause->text);
    end(session);
}

/* Every unfinished request goes back to a backlog, whole. */
static void restart_requests(struct laneway *session)
{
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        session->channels[lane].request_count = 0;
    for (uint32_t i = 0; i < session->options.queue_depth; i++) {
        struct laneway_request *request = &session->requests[i];
        if (!request->unfinished)
            continue;
        request->resubmissions += request->issued && session->why.code != -EREMOTE;
        if (request->resubmissions > MAX_RESUBMISSIONS)
            request_fail(session, request, session_error(session));
        else
            request_enqueue(session, request);
    }
}

static bool has_sent_writes(const struct laneway *session)
{
    for (uint32_t i = 0; i < session->options.queue_depth; i++) {
        const struct laneway_request *request = &session->requests[i];
        if (request->unfinished && request->issued && request_writes(request))
            return true;
    }
    return false;
}

/* The application may not have called for a while, and that time is not the target's fault. */
static void leave_time(struct laneway *session, uint64_t now_ns, uint64_t least_ns)
{
    if (session->silent_since_ns &&
        session->silent_since_ns + timeout_ns(session) < now_ns + least_ns)
        session->silent_since_ns = now_ns + least_ns - timeout_ns(session);
}

void session_lose_link(struct laneway *session)
{
    struct link *link = session->link;
    /* What the target left in the rings before it went is still reaped. */
    for (unsigned lane = 0; link->ops->check_target && lane < LANE_COUNT; lane++) {
        (void)link->ops->receive(session->channels[lane].queue, SIZE_MAX);
        (void)channel_collect(session, &session->channels[lane]);
    }
    session->why = link->why;
    (void)keep_alive_failed(link->keeper, &session->why);
    link->why = session->why;
    if (session->options.flags & LANEWAY_NO_RECONNECT || session->why.code == -EPROTO) {
        end(session);
        return;
    }
    /* NVMe gives a target twice its keep-alive timeout to notice that a host has gone. */
    uint64_t now_ns = monotonic_ns();
    uint64_t notice_ns = 2 * NS_PER_MS * (link->controller.keep_alive_ms ?: KEEP_ALIVE_MS);
    uint64_t stale_until_ns = has_sent_writes(session) ? now_ns + notice_ns : 0;
    bool in_vm = link_in_vm(link);
    session_disconnect(session, false);
    /* A VM's device may be about to go, and a target that is silent may wake. */
    if (in_vm || (link->path != PATH_TCP && session->why.code == -ETIMEDOUT &&
                  link->plan.address.places.count > 1))
        arena_make_private(&session->arena);
    restart_requests(session);
    leave_time(session, now_ns, timeout_ns(session) / (session->why.code == -ETIMEDOUT ? 4 : 1));
    session->redial = redial_start(link, in_vm, session->arena.memory_fd, stale_until_ns);
    if (!session->redial)
        end(session);
}

static void resume(struct laneway *session, struct link *link)
{
    const struct link *lost = session->link;
    if (lost->controller.has_write_cache && !lost->volume.is_uncached &&
        !uuid_is_null(link->controller.boot_id) && !uuid_is_null(lost->controller.boot_id) &&
        uuid_compare(link->controller.boot_id, lost->controller.boot_id) != 0)
        session->doubtful_writes = session->finished_writes;
    /* A ring's socket closes when the target has let go. Its TCP connections say no such thing. */
    if (!arena_rejoin(&session->arena, &link->region) && lost->path == (enum path)LOCAL_SHARED)
        arena_make_private(&session->arena);
    session_take_link(session, link);
    session->reconnect_count++;
    restart_requests(session);
    leave_time(session, monotonic_ns(), timeout_ns(session) / 4);
    if (!descriptor_watch_link(session)) {
        failure_set(&link->why, -ENOMEM, "no room to watch the new connection");
        session_lose_link(session);
    }
}

void session_try_resuming(struct laneway *session)
{
    struct link *link;
    struct failure cause;
    if (!redial_poll(session->redial, &link, &cause))
        return;
    redial_release(session->redial);
    session->redial = NULL;
    if (link)
        resume(session, link);
    else
        give_up(session, cause.code, &cause);
}

/* On a DPDK port, and in a guest, only silence shows that the target has died. */
static bool may_be_dead(const struct laneway *session)
{
    const struct link *link = session->link;
    return !(session->options.flags & LANEWAY_NO_RECONNECT) && !session->redial &&
           !session->doubted && !link->keeper &&
           (!link->ops->check_target || link_in_vm(link) || link->plan.address.places.count > 1);
}

uint64_t session_deadline_ns(struct laneway *session, uint64_t now_ns)
{
    if (!session->silent_since_ns) {
        session->silent_since_ns = now_ns;
        session->doubted = false;
    }
    return session->silent_since_ns + timeout_ns(session) / (may_be_dead(session) ? 2 : 1);
}

void session_time_out(struct laneway *session)
{
    if (session->redial) {
        struct failure cause = redial_cause(session->redial);
        give_up(session, session->why.code, &cause);
    } else if (may_be_dead(session)) {
        session->doubted = true;
        failure_set(&session->link->why, -ETIMEDOUT, "the target fell silent");
        session_lose_link(session);
    } else {
        failure_set(&session->why, -ETIMEDOUT, "the target was silent for %u ms",
                    session->options.timeout_ms);
        end(session);
    }
}
