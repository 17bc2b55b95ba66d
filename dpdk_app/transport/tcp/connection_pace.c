/*
 * When a connection sends, and how much: fuller freights for the core's sake, and a short queue in
 * front of the link for the latency lane's. No connection waits for another.
 */
#include "dpdk_app/runtime/mechanisms.h"
#include "dpdk_app/transport/tcp/connection.h"

/* A device finishes commands one by one, and a send for each would cost more than all else. */
#define FREIGHT_TIMER_NS (50 * NS_PER_US)
/* Likewise for R2Ts, while a host has a megabyte to send. */
#define SOLICITING_TIMER_NS (250 * NS_PER_US)
enum { FULL_FREIGHT_WEIGHT = 16, REPLY_WEIGHT = 2, UNDER_WAY_PER_WAITING = 4 };

/* Above the time that a NIC may take to say that it has sent a frame. */
#define LINK_DELAY_NS (250 * NS_PER_US)
#define LINK_POLL_NS (20 * NS_PER_US)
#define LINK_STARVED_NS (2 * NS_PER_MS)
#define UNMARKED_NS NS_PER_SECOND
#define MARK_INTERVAL_NS (100 * NS_PER_MS)
#define MIN_BURST_BYTES ((size_t)8 * KIB)
#define MAX_BURST_BYTES ((size_t)2 * MIB)
#define CHUNK_STEP_BYTES ((size_t)16 * KIB)

void pace_init(struct pace *pace)
{
    *pace = (struct pace){.chunk_bytes = SLICE_MAX_BYTES,
                          .burst_bytes = SLICE_TIGHT_BYTES,
                          .marked_lane = pace->marked_lane};
}

static void wait_until(struct connection *connection, uint64_t due_ns)
{
    connection->pace.due_ns = due_ns;
    list_append(&connection->here->paced, &connection->pace.link);
}

/* ---- Freights ---- */

static bool asked_enough(const struct lane_queue *queue)
{
    return queue->solicited_bytes >= MAX_TRANSFER_BYTES;
}

/* And only a small part of what is under way: commands in the backend, or data from the host. */
static bool is_light(const struct lane_queue *queue)
{
    unsigned weight = 0, count = 0;
    size_t unasked_bytes = 0;
    LIST_EACH (request, &queue->replies, struct request, link) {
        unasked_bytes += request->state == REQUEST_NEEDS_R2T ? request->data_bytes : 0;
        count++;
        if ((weight += REPLY_WEIGHT) >= FULL_FREIGHT_WEIGHT)
            return false;
    }
    LIST_EACH (request, &queue->sending, struct request, link) {
        count++;
        if ((weight += howmany(request->data_bytes, 4 * KIB)) >= FULL_FREIGHT_WEIGHT)
            return false;
    }
    if (asked_enough(queue))
        return count && unasked_bytes * UNDER_WAY_PER_WAITING <= queue->solicited_bytes;
    return count && !unasked_bytes && count * UNDER_WAY_PER_WAITING <= queue->in_flight;
}

bool pace_holds_freight(struct connection *connection, const struct lane_queue *queue)
{
    struct pace *pace = &connection->pace;
    uint64_t now_ns = connection->queue.io.core->now_ns;
    if (queue->lane != LANE_THROUGHPUT)
        return false;
    list_remove(&pace->link);
    if ((queue->in_flight || queue->solicited_bytes) && !connection->steering.stalled_windows &&
        !connection->steering.outside.due_windows && mechanism_is_on(MECHANISM_FREIGHT_TIMER) &&
        is_light(queue)) {
        if (!pace->freight_due_ns)
            pace->freight_due_ns =
                now_ns + (asked_enough(queue) ? SOLICITING_TIMER_NS : FREIGHT_TIMER_NS);
        if (now_ns < pace->freight_due_ns) {
            wait_until(connection, pace->freight_due_ns);
            return true;
        }
    }
    pace->freight_due_ns = 0;
    return false;
}

/* ---- The link ---- */

static bool sends_in_bursts(const struct connection *connection, const struct lane_queue *queue)
{
    const struct core *core = connection->queue.io.core;
    return queue->lane == LANE_THROUGHPUT &&
           scheduler_has_rival(&queue->dispatcher->scheduler, &queue->entity, core->now_ns) &&
           mechanism_is_on(MECHANISM_ADAPTIVE_CHUNKS);
}

/* True once the last burst has left this machine. How long that took sizes the next. */
static bool burst_has_left(struct connection *connection)
{
    struct pace *pace = &connection->pace;
    struct core *core = connection->queue.io.core;
    if (connection->stream->ops->is_queued(connection->stream)) {
        pace->queued_since_ns = pace->queued_since_ns ?: core->now_ns;
        pace->queued_ns = core->now_ns - pace->queued_since_ns;
        if (pace->queued_ns > LINK_STARVED_NS)
            connection->here->starved_until_ns = core->now_ns + LINK_STARVED_NS;
        wait_until(connection,
                   core->now_ns + MAX(LINK_POLL_NS, MIN(pace->queued_ns / 8, LINK_STARVED_NS / 2)));
        return false;
    }
    size_t bytes = pace->burst_bytes;
    if (pace->queued_ns > LINK_DELAY_NS)
        bytes = MAX(bytes * LINK_DELAY_NS / pace->queued_ns, bytes / 4);
    else
        bytes += bytes / 8;
    pace->burst_bytes = MIN(MAX(bytes, MIN_BURST_BYTES), MAX_BURST_BYTES);
    pace->burst_sent_bytes = pace->queued_since_ns = pace->queued_ns = 0;
    return true;
}

size_t pace_data_bytes(struct connection *connection, const struct lane_queue *queue)
{
    const struct pace *pace = &connection->pace;
    if (list_empty(&queue->sending) || !sends_in_bursts(connection, queue))
        return pace->chunk_bytes;
    if (pace->burst_sent_bytes + MIN_BURST_BYTES / 2 > pace->burst_bytes &&
        !burst_has_left(connection))
        return 0;
    /* The end of a long burst is not worth a short send. */
    return MIN(pace->chunk_bytes, pace->burst_bytes > SLICE_MAX_BYTES / 2
                                      ? pace->burst_bytes
                                      : pace->burst_bytes - pace->burst_sent_bytes);
}

void pace_note_sent(struct connection *connection, const struct lane_queue *queue,
                    size_t data_bytes)
{
    struct pace *pace = &connection->pace;
    const struct core *core = connection->queue.io.core;
    if (sends_in_bursts(connection, queue))
        pace->burst_sent_bytes += data_bytes;
    if (queue->lane == LANE_THROUGHPUT)
        pace->queued_since_ns = 0;
    /* A link that honours priority would let a flood in the latency lane starve the other. */
    bool overtakes =
        queue->lane == LANE_LATENCY && core->now_ns < connection->here->starved_until_ns;
    pace->overtaking_bytes = overtakes ? pace->overtaking_bytes + data_bytes : 0;
    if (pace->overtaking_bytes > (size_t)4 * SLICE_TIGHT_BYTES) {
        pace->unmarked_until_ns = core->now_ns + UNMARKED_NS;
        pace->next_mark_ns = 0;
    }

    /* What a socket does not take is copied aside, and nothing can overtake it. */
    size_t left_bytes = connection->sender.remainder.end - connection->sender.remainder.start;
    if (!mechanism_is_on(MECHANISM_ADAPTIVE_CHUNKS))
        pace->chunk_bytes = SLICE_MAX_BYTES;
    else if (left_bytes > CHUNK_STEP_BYTES)
        pace->chunk_bytes = MAX(pace->chunk_bytes / 2, SLICE_TIGHT_BYTES);
    else if (data_bytes + 4 * KIB > pace->chunk_bytes)
        pace->chunk_bytes = MIN(pace->chunk_bytes + CHUNK_STEP_BYTES, SLICE_MAX_BYTES);
}

void pace_mark_stream(struct connection *connection)
{
    struct pace *pace = &connection->pace;
    uint64_t now_ns = connection->queue.io.core->now_ns;
    enum lane lane =
        now_ns < pace->unmarked_until_ns ? LANE_THROUGHPUT : connection->steering.stream_lane;
    if (connection->pace.marked_lane == lane || now_ns < pace->next_mark_ns)
        return;
    connection->pace.marked_lane = lane;
    pace->next_mark_ns = now_ns + MARK_INTERVAL_NS;
    connection->stream->ops->mark(connection->stream, lane);
}
