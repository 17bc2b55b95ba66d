/* A connection as a user of the I/O core: its turns, and its arriving on a core and leaving it. */
#include "dpdk_app/transport/tcp/connection.h"

#include <errno.h>

#include "common/memory.h"
#include "dpdk_app/io/region.h"

#define WINDOW_CHECK_INTERVAL_NS (500 * NS_PER_US)
/* A probe is outside any turn, so it takes only about one command. */
#define PROBE_BYTES ((size_t)2 * MAX_CAPSULE_DATA_BYTES)
enum { MIN_HEARD_STREAK = 8 };
/* Completing this much at a time lets a shared-path client send more while we copy. */
#define SHARED_BATCH_BYTES ((size_t)256 * KIB)

struct tcp_core *tcp_cores[MAX_CORES];

static struct lane_queue *stream_queue(struct connection *connection)
{
    return &connection->queue.io.lanes[connection->steering.stream_lane];
}

static bool is_open(const struct connection *connection)
{
    return connection->state <= CONNECTION_OPEN;
}

/* ---- Turns ---- */

static bool has_output(const struct connection *connection, const struct lane_queue *queue)
{
    if (queue->lane == LANE_THROUGHPUT && list_linked(&connection->pace.link))
        return false;
    return !list_empty(&queue->replies) || !list_empty(&queue->sending) ||
           (queue->lane == connection->steering.stream_lane &&
            (freight_remains(&connection->sender.remainder) ||
             connection->steering.stalled_windows || connection->steering.outside.due_windows));
}

static bool has_work(const struct connection *connection, const struct lane_queue *queue)
{
    return (connection->readable && queue->lane == connection->steering.stream_lane) ||
           (connection->writable && has_output(connection, queue)) || lane_queue_can_run(queue);
}

static void schedule(struct connection *connection)
{
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct lane_queue *queue = &connection->queue.io.lanes[lane];
        if (has_work(connection, queue))
            entity_wake(&queue->entity);
        else
            list_remove(&queue->entity.link);
    }
}

void connection_ready(struct connection *connection, bool readable, bool writable, bool peer_closed)
{
    connection->peer_closed |= peer_closed;
    if (connection->state == CONNECTION_SECURING) {
        handshakes_enqueue(&connection->securing.step, connection->queue.peer, "");
        return;
    }
    connection->readable |= readable || peer_closed;
    connection->writable |= writable;
    if (is_open(connection))
        schedule(connection);
    else if (connection->state == CONNECTION_LINGERING)
        entity_wake(&stream_queue(connection)->entity);
}

static size_t run(struct lane_queue *queue, size_t budget_bytes)
{
    const struct region_view *region = queue->owner->region;
    if (!region || !queue->tenant)
        return lane_queue_run(queue, budget_bytes);
    /* It never waits: the client may keep the lock for ever. */
    if (region->locked && atomic_exchange(&region->header->slot_lock, 1))
        return 0;
    size_t cost_bytes = lane_queue_run(queue, MIN(budget_bytes, SHARED_BATCH_BYTES));
    if (region->locked)
        region->header->slot_lock = 0;
    return region_add_faults(queue, cost_bytes);
}

/* Commands read before an I/O queue has reached its core would escape its tenant's caps. */
static bool is_in_place(const struct connection *connection)
{
    return connection->queue.io.core == connection->queue.io.home;
}

/* Reading sooner would only fill buffers that are cold by the time that they are sent. */
enum { READ_AHEAD_BYTES = 512 * KIB, LEAST_UNSENT_BYTES = 16 * KIB /* which bounds the walk */ };

/* A device should have the next commands before the last of its data has been sent. */
static bool device_needs_commands(const struct lane_queue *queue)
{
    size_t unsent_bytes = 0;
    LIST_EACH (request, &queue->sending, struct request, link) {
        const struct volume *volume = request->io.volume;
        unsent_bytes +=
            MAX(request->data_bytes - request->moved_bytes, (uint32_t)LEAST_UNSENT_BYTES);
        if (!volume || volume_is_memory(volume) || unsent_bytes > READ_AHEAD_BYTES)
            return false;
    }
    return true;
}

/* Not if the next command may be one that overtakes. */
static bool can_put_off_reading(struct connection *connection)
{
    return !list_empty(&stream_queue(connection)->sending) &&
           !device_needs_commands(stream_queue(connection)) &&
           !list_linked(&connection->pace.link) &&
           !(connection->queue.extension && connection->queue.placed_lane == LANE_LATENCY);
}

static size_t serve(struct sched_entity *entity, size_t budget_bytes)
{
    struct lane_queue *queue = CONTAINER_OF(entity, struct lane_queue, entity);
    struct connection *connection = connection_of(queue->owner);
    struct tcp_core *here = connection->here;
    if (connection->state == CONNECTION_LINGERING)
        return connection_linger(connection, budget_bytes);

    if (connection->queue.io.cancelled) {
        connection_close(connection, NULL);
        return 0;
    }

    /* More commands would only wait behind what is unsent, unless the host waits on us to read. */
    size_t received_bytes = 0;
    if (connection->readable && queue == stream_queue(connection) &&
        !(connection->sender.behind && connection->writable) && is_in_place(connection))
        received_bytes = connection_receive(connection, budget_bytes);
    if (!is_open(connection))
        return received_bytes;
    entity->misplaced = received_bytes && queue != stream_queue(connection);
    pace_mark_stream(connection);
    size_t run_bytes = run(queue, budget_bytes);
    if (received_bytes) {
        connection_keep_borrowed_data(connection);
        /* Probing a socket that is streaming would only keep its lock from the sender. */
        bool again = here->last_heard == connection && received_bytes < PROBE_BYTES;
        here->heard_streak = again ? here->heard_streak + 1 : 0;
        here->last_heard = connection;
    }
    /* A write that was dropped gets no status: its host must send it again, and not fail it. */
    if (connection->queue.io.cancelled) {
        connection_close(connection, NULL);
        return MAX(received_bytes, run_bytes);
    }

    /* A write's bytes are both received and run: they count once. */
    size_t cost_bytes = MAX(received_bytes, run_bytes);
    cost_bytes += connection_send(connection, queue, budget_bytes - MIN(cost_bytes, budget_bytes));
    if (!is_open(connection))
        return cost_bytes;

    connection->sender.behind = can_put_off_reading(connection);
    schedule(connection);
    if (connection->steering.stage.holding_windows &&
        !list_linked(&connection->steering.holding_link))
        list_append(&here->holding, &connection->steering.holding_link);
    if (here == tcp_cores[0] && connection->queue.controller &&
        !controller_is_discovery(connection->queue.controller)) {
        list_remove(&connection->admission.link);
        if (!is_in_place(connection))
            io_queue_go_home(&connection->queue.io);
    }
    return cost_bytes;
}

/* ---- Between turns ---- */

/* While one host does all the talking, reading its socket is quicker than asking which to read. */
static bool probe(struct core *core)
{
    struct tcp_core *here = tcp_cores[core->index];
    struct connection *connection = here->last_heard;
    if (!connection || here->heard_streak < MIN_HEARD_STREAK)
        return false;
    connection->readable = true;
    size_t received_bytes = connection_receive(connection, PROBE_BYTES);
    connection_keep_borrowed_data(connection);
    if (received_bytes >= PROBE_BYTES)
        here->heard_streak = 0;
    if (received_bytes && is_open(connection))
        schedule(connection);
    return true;
}

static void check_windows(struct tcp_core *here, uint64_t now_ns)
{
    here->next_window_check_ns = now_ns + WINDOW_CHECK_INTERVAL_NS;
    LIST_EACH (connection, &here->holding, struct connection, steering.holding_link) {
        struct steering *steering = &connection->steering;
        steering->stalled_windows = pdu_stage_stalled_windows(&steering->stage, now_ns);
        /* A connection that cannot send is put back by its next turn. */
        if (!steering->stage.holding_windows || steering->stalled_windows)
            list_remove(&steering->holding_link);
        if (steering->stalled_windows)
            schedule(connection);
    }
}

static bool check_timers(struct poller *poller, struct core *core)
{
    struct tcp_core *here = CONTAINER_OF(poller, struct tcp_core, poller);
    LIST_EACH (connection, &here->paced, struct connection, pace.link) {
        if (connection->pace.due_ns <= core->now_ns) {
            list_remove(&connection->pace.link);
            schedule(connection);
        }
    }
    if (!list_empty(&here->holding) && core->now_ns >= here->next_window_check_ns)
        check_windows(here, core->now_ns);
    return false;
}

static enum rest rest_for_timers(struct poller *poller, const struct core *core)
{
    (void)core;
    const struct tcp_core *here = CONTAINER_OF(poller, struct tcp_core, poller);
    return list_empty(&here->holding) && list_empty(&here->paced) ? REST_FREELY : REST_BRIEFLY;
}

/* ---- Arriving on a core, and leaving it ---- */

static bool arrive(struct io_queue *queue)
{
    struct connection *connection = connection_of(queue);
    connection->here = tcp_cores[queue->core->index];
    pace_init(&connection->pace);
    if (queue->tenant)
        connection_bind_stages(connection);
    if (connection->stream->ops->attach(connection->stream, queue->core))
        return true;
    connection->admission.close_reason = "its socket cannot be polled";
    return false;
}

void connection_close(struct connection *connection, const char *reason)
{
    if (!is_open(connection))
        return;
    connection->admission.close_reason = reason;
    io_queue_close(&connection->queue.io);
}

static void stop_probing(const struct connection *connection)
{
    if (connection->here->last_heard == connection)
        connection->here->last_heard = NULL;
}

static void stop(struct io_queue *queue)
{
    struct connection *connection = connection_of(queue);
    connection->state = CONNECTION_CLOSING;
    stop_probing(connection);
    connection_keep_borrowed_data(connection);
    outside_stage_unbind(&connection->steering.outside);
    list_remove(&connection->securing.step.link);
    list_remove(&connection->steering.holding_link);
    list_remove(&connection->pace.link);
}

static void leave(struct io_queue *queue)
{
    struct connection *connection = connection_of(queue);
    stop_probing(connection);
    list_remove(&connection->pace.link);
    lender_stop(connection);
    connection->stream->ops->detach(connection->stream, queue->core);
    if (connection->steering.stage.pipeline)
        pdu_stage_unbind(&connection->steering.stage);
}

static bool hung_up(const struct io_queue *queue)
{
    const struct stream *stream = connection_of(queue)->stream;
    return stream->ops->hung_up(stream);
}

static bool holds_answers(const struct io_queue *queue)
{
    const struct connection *connection = connection_of(queue);
    const struct steering *steering = &connection->steering;
    const struct stream *stream = connection->stream;
    return steering->stage.holding_windows || steering->stalled_windows ||
           steering->outside.holding_windows || steering->outside.due_windows ||
           freight_remains(&connection->sender.remainder) ||
           (stream->ops->is_unacknowledged && stream->ops->is_unacknowledged(stream));
}

static struct core *nearest_core(const struct io_queue *queue)
{
    const struct stream *stream = connection_of(queue)->stream;
    return stream->ops->nearest_core ? stream->ops->nearest_core(stream) : NULL;
}

const struct transport_ops tcp_ops = {
    serve, arrive, stop, leave, connection_release, hung_up, holds_answers, nearest_core};

bool tcp_transport_start(struct failure *why)
{
    for (unsigned i = 0; i < core_count; i++) {
        struct tcp_core *here = tcp_cores[i] = memory_reserve(sizeof(*here));
        if (!here)
            return FAIL(why, -ENOMEM, "no memory for a core's connections");
        list_init(&here->holding);
        list_init(&here->paced);
        here->poller = (struct poller){.poll = check_timers, .rest = rest_for_timers};
        core_add_poller(cores[i], &here->poller);
        cores[i]->probe = probe;
    }
    core_add_poller(CONTROL_CORE, &connection_expiry);
    return true;
}

void tcp_transport_stop(void)
{
    for (unsigned i = 0; i < core_count; i++)
        memory_release(tcp_cores[i], sizeof(*tcp_cores[i]));
}
