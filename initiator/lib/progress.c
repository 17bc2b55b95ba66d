/* Submit and reap: moving a session's bytes, the latency lane first and the other in slices. */
#include <errno.h>
#include <poll.h>

#include "initiator/lib/session.h"

#define TIGHT_SLICE_BYTES ((size_t)60 * KIB)
#define LATENCY_ACTIVE_NS (2 * NS_PER_SECOND)
/* A round trip on a fast network is shorter than a sleep and a wake-up. */
#define MIN_SPIN_NS (10 * NS_PER_US)
#define MAX_SPIN_NS (200 * NS_PER_US)
/* Rings do not show that the target has died, so a caller who polls them looks this often. */
#define SOCKET_CHECK_INTERVAL_NS NS_PER_MS

static size_t slice_bytes(struct laneway *session, enum lane lane)
{
    if (session->options.slice_bytes)
        return session->options.slice_bytes;
    if (lane == LANE_LATENCY || (!session->latency_used && !session->latency_until_ns))
        return MAX_SLICE_BYTES;
    uint64_t now_ns = monotonic_ns();
    if (session->latency_used)
        session->latency_until_ns = now_ns + LATENCY_ACTIVE_NS;
    else if (now_ns > session->latency_until_ns)
        session->latency_until_ns = 0;
    session->latency_used = false;
    return TIGHT_SLICE_BYTES;
}

static void send_slice(struct laneway *session, enum lane lane)
{
    struct channel *channel = &session->channels[lane];
    if (!channel->queue)
        return;
    channel_issue(session, channel);
    if (queue_has_output(channel->queue) &&
        !session->link->ops->send(channel->queue, slice_bytes(session, lane)))
        session_lose_link(session);
}

static void receive_slice(struct laneway *session, enum lane lane)
{
    struct channel *channel = &session->channels[lane];
    /* An idle queue has nothing to say, but its hanging up makes the descriptor readable. */
    if (!channel->queue || (!channel->request_count && session->epoll_fd < 0))
        return;
    bool healthy = session->link->ops->receive(channel->queue, slice_bytes(session, lane));
    healthy &= channel_collect(session, channel);
    if (channel->queue->heard)
        session->silent_since_ns = 0;
    channel->queue->heard = false;
    if (!healthy)
        session_lose_link(session);
}

int laneway_submit(struct laneway *session)
{
    int count = 0;
    if (!session_busy(session))
        session->silent_since_ns = 0;
    if (session->redial)
        session_try_resuming(session);
    LIST_EACH (request, &session->taken, struct laneway_request, link) {
        request_submit(session, request);
        count++;
    }
    session->latency_used |= session->channels[LANE_LATENCY].request_count > 0;
    /* A lane with nothing new is left to reap, which looks for latency completions first. */
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        if (!list_empty(&session->channels[lane].backlog))
            send_slice(session, lane);
    }
    descriptor_update(session);
    return count;
}

static void advance(struct laneway *session)
{
    if (session->redial)
        session_try_resuming(session);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        /* Completions in hand are returned first, but not twice running. */
        if (lane == LANE_THROUGHPUT) {
            session->throughput_skipped =
                !session->throughput_skipped && !list_empty(&session->done);
            if (session->throughput_skipped)
                return;
        }
        receive_slice(session, lane);
        send_slice(session, lane);
    }
}

bool session_expect(struct laneway *session)
{
    if (!session_busy(session) || session->redial)
        return true;
    const struct lane_wait waits[] = {channel_wait(&session->channels[LANE_LATENCY]),
                                      channel_wait(&session->channels[LANE_THROUGHPUT])};
    return session->link->ops->may_sleep(session->link, waits);
}

static void check_target(struct laneway *session)
{
    struct link *link = session->link;
    if (!session->error && !session->redial && link->ops->check_target &&
        !link->ops->check_target(link))
        session_lose_link(session);
}

static void sleep_until(struct laneway *session, uint64_t wake_ns, uint64_t now_ns)
{
    if (!session_expect(session))
        return;
    struct pollfd waits[LANE_COUNT];
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        waits[lane] = session_descriptor(session, lane, channel_wait(&session->channels[lane]));
    transport_wait(waits, LANE_COUNT,
                   MIN(wake_ns - now_ns, session_poll_interval_ns(session) ?: UINT64_MAX));
    check_target(session);
}

/* Polling is worth its cost only through the waits that it can outlast. */
static void fit_spin(struct laneway *session, uint64_t waited_ns)
{
    if (waited_ns > MAX_SPIN_NS)
        session->spin_ns -= session->spin_ns / 4;
    else
        session->spin_ns = MAX(session->spin_ns, MIN(2 * waited_ns, MAX_SPIN_NS));
}

static void await_completion(struct laneway *session, int timeout_ms)
{
    uint64_t start_ns = 0;
    if (session->epoll_fd >= 0)
        check_target(session);
    for (advance(session); list_empty(&session->done) && session_busy(session); advance(session)) {
        uint64_t now_ns = monotonic_ns();
        if (!start_ns)
            start_ns = now_ns;
        uint64_t give_up_ns = session_deadline_ns(session, now_ns);
        uint64_t return_ns = timeout_ms < 0 ? UINT64_MAX : start_ns + timeout_ms * NS_PER_MS;
        if (now_ns >= give_up_ns) {
            /* A target that has gone is not a silent one, however long ago it went. */
            const struct redial *before = session->redial;
            check_target(session);
            if (!session->error && session->redial == before)
                session_time_out(session);
            continue;
        }
        if (now_ns >=
            MAX(session->socket_check_ns, session->silent_since_ns) + SOCKET_CHECK_INTERVAL_NS) {
            session->socket_check_ns = now_ns;
            check_target(session);
        }
        if (session->error || now_ns >= return_ns)
            return;
        if (now_ns - start_ns > MAX(session->spin_ns, MIN_SPIN_NS) ||
            session->options.without & LANEWAY_POLLING)
            sleep_until(session, MIN(give_up_ns, return_ns), now_ns);
    }
    if (start_ns)
        fit_spin(session, monotonic_ns() - start_ns);
}

int laneway_reap(struct laneway *session, const struct laneway_completion **completions,
                 unsigned count, int timeout_ms)
{
    await_completion(session, timeout_ms);
    unsigned reaped = 0;
    struct laneway_request *request;
    while (reaped < count && (request = LIST_FRONT(&session->done, struct laneway_request, link))) {
        session->reaped[reaped] = request->completion;
        completions[reaped] = &session->reaped[reaped];
        reaped++;
        list_prepend(&session->free, &request->link);
    }
    descriptor_update(session);
    return !reaped && session->error ? session_error(session) : (int)reaped;
}
