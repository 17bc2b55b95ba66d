/* A connection's life: its turns, its moves between cores, and its end. */
#include "dpdk_app/transport/tcp/connection.h"

#include "dpdk_app/runtime/log.h"
#include "common/memory.h"
#include "dpdk_app/transport/shm/grant.h"
#include "dpdk_app/nvme/authentication.h"
#include "dpdk_app/nvme/connection_quota.h"
#include "dpdk_app/sched/device_depth.h"

#define LINGER_NS (2 * NS_PER_SECOND)
#define EXPIRY_INTERVAL_NS (20 * NS_PER_MS)
#define WINDOW_CHECK_INTERVAL_NS (500 * NS_PER_US)
/* A probe is outside any turn, so it takes only about one command. */
#define PROBE_BYTES ((size_t)2 * MAX_CAPSULE_DATA_BYTES)
enum { MIN_HEARD_STREAK = 8 };
/* This part of the places is kept empty, as one that is given up is free only some steps later. */
enum { SPARE_PLACES_DIVISOR = 32 };
#define CROWDED_NS (100 * NS_PER_MS)
/* Completing this much at a time lets a shared-path client send more while we copy. */
#define SHARED_BATCH_BYTES ((size_t)256 * KIB)

/* The control core's. */
static struct connection *by_number[MAX_CONNECTIONS];
static unsigned connection_count;
static struct list strangers = {&strangers, &strangers}; /* oldest first */
static struct list ended = {&ended, &ended};
static uint64_t crowded_until_ns; /* till then, none lingers */

static struct lane_queue *stream_queue(struct connection *connection)
{
    return &connection->lanes[connection->stream_lane].queue;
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
           (queue->lane == connection->stream_lane &&
            (freight_remains(&connection->remainder) || connection->stalled_windows ||
             connection->outside.due_windows));
}

static bool has_work(const struct connection *connection, const struct lane_queue *queue)
{
    return (connection->readable && queue->lane == connection->stream_lane) ||
           (connection->writable && has_output(connection, queue)) || lane_queue_can_run(queue) ||
           lane_queue_can_grant(queue);
}

static void schedule(struct connection *connection)
{
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct lane_queue *queue = &connection->lanes[lane].queue;
        if (has_work(connection, queue))
            flow_wake(&queue->flow);
        else
            list_remove(&queue->flow.link);
    }
}

void connection_ready(struct connection *connection, bool readable, bool writable, bool peer_closed)
{
    connection->peer_closed |= peer_closed;
    if (connection->state == CONNECTION_SECURING) {
        handshakes_enqueue(&connection->handshake, connection->queue.peer, "");
        return;
    }
    connection->readable |= readable || peer_closed;
    connection->writable |= writable;
    if (is_open(connection))
        schedule(connection);
    else if (connection->state == CONNECTION_LINGERING)
        flow_wake(&stream_queue(connection)->flow);
}

static size_t run(const struct connection *connection, struct lane_queue *queue,
                  size_t budget_bytes)
{
    if (!connection->grant)
        return lane_queue_run(queue, budget_bytes);
    if (!grant_try_lock(connection->grant)) {
        device_stop_waiting(queue);
        return 0;
    }
    size_t cost_bytes = lane_queue_run(queue, MIN(budget_bytes, SHARED_BATCH_BYTES));
    grant_unlock(connection->grant);
    return cost_bytes;
}

/* Commands read before an I/O queue has reached its core would escape its tenant's caps. */
static bool is_in_place(const struct connection *connection)
{
    return connection->queue.core == connection->core;
}

static size_t linger(struct connection *connection, size_t budget_bytes);

static size_t serve(struct flow *flow, size_t budget_bytes)
{
    struct connection_lane *lane = CONTAINER_OF(flow, struct connection_lane, queue.flow);
    struct connection *connection = lane->connection;
    struct core *core = connection->core;
    if (connection->state == CONNECTION_LINGERING)
        return linger(connection, budget_bytes);
    if (connection->queue.cancelled) {
        connection_close(connection, NULL);
        return 0;
    }

    /* More commands would only wait behind what is unsent, unless the host waits on us to read. */
    size_t received_bytes = 0;
    if (connection->readable && &lane->queue == stream_queue(connection) &&
        !(connection->behind && connection->writable) && is_in_place(connection))
        received_bytes = connection_receive(connection, budget_bytes);
    if (!is_open(connection))
        return received_bytes;
    flow->misplaced = received_bytes && &lane->queue != stream_queue(connection);
    pace_mark_stream(connection);
    size_t run_bytes = run(connection, &lane->queue, budget_bytes);
    if (received_bytes) {
        connection_keep_borrowed_data(connection);
        /* Probing a socket that is in full flow would only keep its lock from the sender. */
        bool again = core->last_heard == connection && received_bytes < PROBE_BYTES;
        core->heard_streak = again ? core->heard_streak + 1 : 0;
        core->last_heard = connection;
    }
    /* A write that was dropped gets no status: its host must send it again, and not fail it. */
    if (connection->queue.cancelled) {
        connection_close(connection, NULL);
        return MAX(received_bytes, run_bytes);
    }

    /* A write's bytes are both received and run: they count once. */
    size_t cost_bytes = MAX(received_bytes, run_bytes);
    cost_bytes +=
        connection_send(connection, &lane->queue, budget_bytes - MIN(cost_bytes, budget_bytes));
    if (!is_open(connection))
        return cost_bytes;

    /* Unless the next command to come may be one that overtakes. */
    connection->behind =
        !list_empty(&stream_queue(connection)->sending) && !list_linked(&connection->pace.link) &&
        !(connection->queue.extension && connection->queue.placed_lane == LANE_LATENCY);
    schedule(connection);
    if (connection->stage.holding_windows && !list_linked(&connection->holding_link))
        list_append(&core->holding, &connection->holding_link);
    if (core == CONTROL_CORE && connection->queue.controller &&
        !controller_is_discovery(connection->queue.controller)) {
        list_remove(&connection->control_link);
        if (connection->queue.core != core)
            list_append(&core->leaving, &connection->core_link);
    }
    return cost_bytes;
}

bool connections_expect_one(const struct core *core)
{
    return core->last_heard && core->heard_streak >= MIN_HEARD_STREAK;
}

void connections_probe(struct core *core)
{
    struct connection *connection = core->last_heard;
    connection->readable = true;
    size_t received_bytes = connection_receive(connection, PROBE_BYTES);
    connection_keep_borrowed_data(connection);
    if (received_bytes >= PROBE_BYTES)
        core->heard_streak = 0;
    if (received_bytes && is_open(connection))
        schedule(connection);
}

void connections_check_pace(struct core *core)
{
    LIST_EACH (connection, &core->paced, struct connection, pace.link) {
        if (connection->pace.due_ns <= core->now_ns) {
            list_remove(&connection->pace.link);
            schedule(connection);
        }
    }
}

void connections_check_windows(struct core *core)
{
    if (list_empty(&core->holding) || core->now_ns < core->next_window_check_ns)
        return;
    core->next_window_check_ns = core->now_ns + WINDOW_CHECK_INTERVAL_NS;
    LIST_EACH (connection, &core->holding, struct connection, holding_link) {
        connection->stalled_windows = pdu_stage_stalled_windows(&connection->stage, core->now_ns);
        /* A connection that cannot send is put back by its next turn. */
        if (!connection->stage.holding_windows || connection->stalled_windows)
            list_remove(&connection->holding_link);
        if (connection->stalled_windows)
            schedule(connection);
    }
}

static bool owes_answers(const struct connection *connection)
{
    for (unsigned i = 0; i < connection->made_requests; i++) {
        if (connection->requests[i].state != REQUEST_FREE)
            return true;
    }
    const struct stream *stream = connection->stream;
    return connection->stage.holding_windows || connection->stalled_windows ||
           connection->outside.holding_windows || connection->outside.due_windows ||
           freight_remains(&connection->remainder) ||
           (stream->ops->is_unacknowledged && stream->ops->is_unacknowledged(stream));
}

void connections_drain(struct core *core)
{
    LIST_EACH (connection, &core->connections, struct connection, core_link) {
        connection->queue.draining = true;
        if (!connection->queue.drained)
            connection->queue.drained = !owes_answers(connection);
    }
}

/* ---- Arriving on a core, and leaving it ---- */

static void settle(struct connection *connection, struct core *core, struct tenant *tenant)
{
    connection->core = core;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct lane_queue *queue = &connection->lanes[lane].queue;
        lane_queue_settle(queue, &core->dispatcher, &core->scheduler, tenant);
        queue->pool = queue->pool ?: &connection->admin_pool;
    }
}

static void attach(struct connection *connection)
{
    list_append(&connection->core->connections, &connection->core_link);
    if (!connection->stream->ops->attach(connection->stream, connection->core))
        connection_close(connection, "its socket cannot be polled");
    else if (connection->queue.cancelled)
        connection_close(connection, NULL);
}

static void arrive_on_data_core(struct message *message, struct core *core)
{
    struct connection *connection = CONTAINER_OF(message, struct connection, message);
    settle(connection, core, connection->queue.controller->tenant);
    pace_init(&connection->pace);
    connection->grant = connection->queue.controller->grant;
    connection_bind_stages(connection);
    attach(connection);
}

void connection_close(struct connection *connection, const char *reason)
{
    if (!is_open(connection))
        return;
    connection->state = CONNECTION_CLOSING;
    connection->queue.cancelled = true;
    connection->close_reason = reason;
    if (connection->core->last_heard == connection)
        connection->core->last_heard = NULL;
    connection_keep_borrowed_data(connection);
    outside_stage_unbind(&connection->outside);
    list_remove(&connection->handshake.link);
    list_remove(&connection->holding_link);
    list_remove(&connection->pace.link);
    list_append(&connection->core->leaving, &connection->core_link);
}

void connections_sweep(struct core *core)
{
    LIST_EACH (connection, &core->connections, struct connection, core_link) {
        if (connection->queue.cancelled)
            connection_close(connection, NULL);
    }
}

static void destroy_if_unused(struct connection *connection)
{
    if (connection->state != CONNECTION_CLOSED || !queue_release(&connection->queue))
        return;
    list_remove(&connection->control_link);
    authentication_end(&connection->queue);
    tls_destroy(connection->tls);
    connection->stream->ops->destroy(connection->stream);
    by_number[connection->number] = NULL;
    connection_count--;
    buffer_pool_destroy(&connection->admin_pool);
    memory_release(connection, sizeof(*connection));
}

static void stop_lingering(struct connection *connection)
{
    list_remove(&stream_queue(connection)->flow.link);
    connection->stream->ops->detach(connection->stream, CONTROL_CORE);
    connection->state = CONNECTION_CLOSED;
}

/* Closing with unread input resets a connection, which could take a C2HTermReq with it. */
static size_t linger(struct connection *connection, size_t budget_bytes)
{
    struct stream *stream = connection->stream;
    struct freight_remainder *remainder = &connection->remainder;
    ssize_t sent = 0;
    if (freight_remains(remainder))
        sent = freight_send_remainder(remainder, budget_bytes, connection_write, connection);
    if (!freight_remains(remainder))
        stream->ops->end_output(stream);
    ssize_t dropped =
        stream->ops->receive(stream, (struct iovec[]){{0}, {CONTROL_CORE->scratch, budget_bytes}});
    if (sent < 0 || dropped < 0)
        stop_lingering(connection);
    else if (sent || dropped)
        flow_wake(&stream_queue(connection)->flow);
    return (size_t)(MAX(sent, 0) + MAX(dropped, 0));
}

static void return_to_control_core(struct message *message, struct core *core)
{
    struct connection *connection = CONTAINER_OF(message, struct connection, message);
    if (connection->close_reason)
        log_line("closed %s: %s", connection->queue.peer, connection->close_reason);
    queue_closed(&connection->queue);
    settle(connection, core, NULL);
    list_append(&ended, &connection->control_link);
    connection->deadline_ns = core->now_ns + LINGER_NS;
    bool lingers = connection->stream->ops->attach(connection->stream, core);
    connection->state = lingers ? CONNECTION_LINGERING : CONNECTION_CLOSED;
    if (lingers)
        flow_wake(&stream_queue(connection)->flow);
}

static void depart(struct connection *connection, struct core *core)
{
    unsigned in_flight = 0;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        in_flight += lane_queue_withdraw(&connection->lanes[lane].queue);
    if (in_flight)
        return;
    list_remove(&connection->core_link);
    if (core->last_heard == connection)
        core->last_heard = NULL;
    connection->stream->ops->detach(connection->stream, core);
    if (is_open(connection)) {
        connection->message.deliver = arrive_on_data_core;
        core_post(connection->queue.core, &connection->message);
        return;
    }
    for (unsigned i = 0; i < connection->made_requests; i++)
        request_release_buffer(&connection->requests[i]);
    if (connection->stage.pipeline)
        pdu_stage_unbind(&connection->stage);
    connection->message.deliver = return_to_control_core;
    core_post(CONTROL_CORE, &connection->message);
}

void connections_depart(struct core *core)
{
    LIST_EACH (connection, &core->leaving, struct connection, core_link)
        depart(connection, core);
}

/* ---- The control core's part ---- */

static bool hung_up(const struct nvme_queue *queue)
{
    const struct stream *stream = CONTAINER_OF(queue, struct connection, queue)->stream;
    return stream->ops->hung_up(stream);
}

/* The oldest from the address that has the most, so that a flood pushes out only its own. */
void connections_drop_a_stranger(void)
{
    crowded_until_ns = CONTROL_CORE->now_ns + CROWDED_NS;
    unsigned counts[UINT8_MAX + 1] = {0}, most = 0;
    LIST_EACH (connection, &strangers, struct connection, control_link) {
        unsigned count = ++counts[connection->address_hash];
        most = MAX(most, count);
    }
    LIST_EACH (connection, &strangers, struct connection, control_link) {
        if (counts[connection->address_hash] == most) {
            list_remove(&connection->control_link);
            connection_close(connection, "it belonged to no tenant, and its place was needed");
            return;
        }
    }
}

static unsigned lingering_count(void)
{
    unsigned count = 0;
    LIST_EACH (connection, &ended, struct connection, control_link)
        count += connection->state == CONNECTION_LINGERING;
    return count;
}

static struct connection *allocate(void)
{
    unsigned capacity = room_capacity(), crowd_count = capacity - capacity / SPARE_PLACES_DIVISOR;
    if (connection_count >= crowd_count) {
        crowded_until_ns = CONTROL_CORE->now_ns + CROWDED_NS;
        if (connection_count - lingering_count() >= crowd_count)
            connections_drop_a_stranger();
    }
    if (connection_count >= capacity)
        return NULL;
    struct connection *connection = memory_reserve(sizeof(*connection));
    if (!connection || !buffer_pool_init(&connection->admin_pool)) {
        memory_release(connection, sizeof(*connection));
        return NULL;
    }
    while (by_number[connection->number])
        connection->number++;
    connection_count++;
    return by_number[connection->number] = connection;
}

struct connection *connection_open(struct stream *stream, const struct port *port)
{
    struct connection *connection = allocate();
    if (!connection) {
        log_line("refused a connection: %u are open, and there is no room for more",
                 connection_count);
        stream->ops->destroy(stream);
        return NULL;
    }
    connection->queue = (struct nvme_queue){.entries = MAX_QUEUE_ENTRIES,
                                            .flow_control = true,
                                            .core = CONTROL_CORE,
                                            .hung_up = hung_up,
                                            .port = port};
    connection->stream = stream;
    stream->connection = connection;
    connection->stream_lane = LANE_LATENCY;
    connection->marked_lane = LANE_THROUGHPUT;
    pace_init(&connection->pace);
    connection->remainder.bytes = connection->remainder_bytes;
    list_init(&connection->free_requests);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        connection->lanes[lane].connection = connection;
        connection->lanes[lane].queue.flow.serve = serve;
        lane_queue_init(&connection->lanes[lane].queue, lane);
    }
    list_append(&strangers, &connection->control_link);
    settle(connection, CONTROL_CORE, NULL);
    connection->deadline_ns = CONTROL_CORE->now_ns + HANDSHAKE_TIMEOUT_NS;
    attach(connection);
    return connection;
}

static const char *why_late(const struct connection *connection)
{
    if (connection->state == CONNECTION_SECURING)
        return "its TLS handshake did not finish in time";
    return connection->queue.authentication ? "it did not authenticate in time"
                                            : "no Connect came in time";
}

static void free_ended(uint64_t now_ns)
{
    LIST_EACH (connection, &ended, struct connection, control_link) {
        if (connection->state == CONNECTION_LINGERING &&
            (now_ns > connection->deadline_ns || now_ns < crowded_until_ns))
            stop_lingering(connection);
        destroy_if_unused(connection);
    }
}

void connections_expire(uint64_t now_ns)
{
    struct core *core = CONTROL_CORE;
    if (now_ns < crowded_until_ns || now_ns >= core->next_expiry_ns)
        free_ended(now_ns);
    if (now_ns < core->next_expiry_ns)
        return;
    core->next_expiry_ns = now_ns + EXPIRY_INTERVAL_NS;
    LIST_EACH (connection, &core->connections, struct connection, core_link) {
        const struct controller *controller = connection->queue.controller;
        /* What waits to be read may be the Keep Alive, if this core was the slow one. */
        bool silent = controller && !connection->readable;
        if (!controller && now_ns > connection->deadline_ns)
            connection_close(connection, why_late(connection));
        else if (silent && controller_keep_alive_expired(controller, now_ns))
            connection_close(connection, "its keep-alive timer expired");
    }
}

void connections_close_strangers(void)
{
    LIST_EACH (connection, &strangers, struct connection, control_link)
        connection_close(connection, NULL);
}

void connections_cancel_all(void)
{
    LIST_EACH (connection, &CONTROL_CORE->connections, struct connection, core_link)
        connection_close(connection, NULL);
    LIST_EACH (connection, &ended, struct connection, control_link)
        connection->deadline_ns = 0;
}

const struct connection *connection_by_number(unsigned number)
{
    return by_number[number];
}

unsigned connections_count(void)
{
    return connection_count;
}
