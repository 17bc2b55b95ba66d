/* The control core's part in connections: admitting them, timing them out, and freeing them. */
#include "common/memory.h"
#include "dpdk_app/nvme/authentication.h"
#include "dpdk_app/nvme/connection_quota.h"
#include "dpdk_app/runtime/log.h"
#include "dpdk_app/transport/tcp/connection.h"

#define LINGER_NS (2 * NS_PER_SECOND)
#define EXPIRY_INTERVAL_NS (20 * NS_PER_MS)
#define CROWDED_NS (100 * NS_PER_MS)
/* More than a host can have on its way: a peer that goes on beyond it is not listening. */
#define MAX_DROPPED_BYTES ((size_t)8 * MIB)
/* This part of the places is kept empty, as one that is given up is free only some steps later. */
enum { SPARE_PLACES_DIVISOR = 32 };

/* NULL for another transport's, which the control core may have too. */
static struct connection *connection_if_ours(const struct io_queue *queue)
{
    return queue->ops == &tcp_ops ? connection_of(queue) : NULL;
}

static struct connection *by_number[MAX_CONNECTIONS];
static unsigned connection_count;
static struct list unassociated = {&unassociated, &unassociated}; /* oldest first */
static struct list ended = {&ended, &ended};
static uint64_t crowded_until_ns; /* till then, none lingers */

/* ---- Ending ---- */

static void destroy_if_unused(struct connection *connection)
{
    if (connection->state != CONNECTION_CLOSED || !queue_release(&connection->queue))
        return;
    list_remove(&connection->admission.link);
    authentication_end(&connection->queue);
    tls_destroy(connection->tls);
    connection->stream->ops->destroy(connection->stream);
    by_number[connection->admission.number] = NULL;
    connection_count--;
    buffer_pool_destroy(&connection->admission.buffers);
    memory_release(connection, sizeof(*connection));
}

static struct sched_entity *stream_entity(struct connection *connection)
{
    return &connection->queue.io.lanes[connection->steering.stream_lane].entity;
}

static void stop_lingering(struct connection *connection)
{
    entity_withdraw(stream_entity(connection));
    connection->stream->ops->detach(connection->stream, CONTROL_CORE);
    connection->state = CONNECTION_CLOSED;
}

/* Closing with unread input resets a connection, which could take a C2HTermReq with it. */
size_t connection_linger(struct connection *connection, size_t budget_bytes)
{
    struct stream *stream = connection->stream;
    struct freight_remainder *remainder = &connection->sender.remainder;
    ssize_t sent = 0;
    if (freight_remains(remainder))
        sent = freight_send_remainder(remainder, budget_bytes, connection_write, connection);
    /* Only once, because each shutdown makes the socket ready again. */
    if (!freight_remains(remainder) && !connection->admission.output_ended) {
        stream->ops->end_output(stream);
        connection->admission.output_ended = true;
    }
    ssize_t dropped =
        stream->ops->receive(stream, (struct iovec[]){{0}, {tcp_cores[0]->scratch, budget_bytes}});
    connection->admission.dropped_bytes += MAX(dropped, 0);
    if (sent < 0 || dropped < 0 || connection->admission.dropped_bytes > MAX_DROPPED_BYTES)
        stop_lingering(connection);
    else if (sent || dropped)
        entity_wake(stream_entity(connection));
    return (size_t)(MAX(sent, 0) + MAX(dropped, 0));
}

void connection_release(struct io_queue *queue)
{
    struct connection *connection = connection_of(queue);
    if (connection->admission.close_reason)
        log_line("closed %s: %s", connection->queue.peer, connection->admission.close_reason);
    queue_closed(&connection->queue);
    connection->here = tcp_cores[0];
    list_append(&ended, &connection->admission.link);
    connection->admission.deadline_ns = CONTROL_CORE->now_ns + LINGER_NS;
    bool lingers = connection->stream->ops->attach(connection->stream, CONTROL_CORE);
    connection->state = lingers ? CONNECTION_LINGERING : CONNECTION_CLOSED;
    if (lingers)
        entity_wake(stream_entity(connection));
}

/* ---- Admitting ---- */

/* The oldest from the address that has the most, so that a flood pushes out only its own. */
void connections_drop_one_unassociated(void)
{
    crowded_until_ns = CONTROL_CORE->now_ns + CROWDED_NS;
    unsigned counts[UINT8_MAX + 1] = {0}, most = 0;
    LIST_EACH (connection, &unassociated, struct connection, admission.link) {
        unsigned count = ++counts[connection->admission.address_hash];
        most = MAX(most, count);
    }
    LIST_EACH (connection, &unassociated, struct connection, admission.link) {
        if (counts[connection->admission.address_hash] == most) {
            list_remove(&connection->admission.link);
            connection_close(connection, "it belonged to no tenant, and its place was needed");
            return;
        }
    }
}

static unsigned lingering_count(void)
{
    unsigned count = 0;
    LIST_EACH (connection, &ended, struct connection, admission.link)
        count += connection->state == CONNECTION_LINGERING;
    return count;
}

static struct connection *allocate(void)
{
    unsigned capacity = quota_capacity(), crowd_count = capacity - capacity / SPARE_PLACES_DIVISOR;
    if (connection_count >= crowd_count) {
        crowded_until_ns = CONTROL_CORE->now_ns + CROWDED_NS;
        if (connection_count - lingering_count() >= crowd_count)
            connections_drop_one_unassociated();
    }
    if (connection_count >= capacity)
        return NULL;
    struct connection *connection = memory_reserve(sizeof(*connection));
    if (!connection || !buffer_pool_init(&connection->admission.buffers)) {
        memory_release(connection, sizeof(*connection));
        return NULL;
    }
    while (by_number[connection->admission.number])
        connection->admission.number++;
    connection_count++;
    return by_number[connection->admission.number] = connection;
}

struct connection *connection_open(struct stream *stream, const struct listener *listener)
{
    struct connection *connection = allocate();
    if (!connection) {
        log_line("refused a connection: %u are open, which is the limit", connection_count);
        stream->ops->destroy(stream);
        return NULL;
    }
    connection->queue = (struct nvme_queue){.entries = MAX_QUEUE_ENTRIES,
                                            .flow_control = true,
                                            .listener = listener,
                                            .peer_uid = NO_UID};
    connection->queue.io.own_buffers = &connection->admission.buffers;
    io_queue_init(&connection->queue.io, &tcp_ops,
                  (struct request_pool){connection->requests, *connection->slots,
                                        MAX_CAPSULE_DATA_BYTES, MAX_REQUESTS});
    connection->stream = stream;
    stream->connection = connection;
    connection->steering.stream_lane = LANE_LATENCY;
    connection->sender.remainder.bytes = connection->remainder_bytes;
    connection->pace.marked_lane = LANE_THROUGHPUT;
    connection->admission.deadline_ns = CONTROL_CORE->now_ns + HANDSHAKE_TIMEOUT_NS;
    list_append(&unassociated, &connection->admission.link);
    io_queue_go_home(&connection->queue.io);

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
    LIST_EACH (connection, &ended, struct connection, admission.link) {
        if (connection->state == CONNECTION_LINGERING &&
            (now_ns > connection->admission.deadline_ns || now_ns < crowded_until_ns))
            stop_lingering(connection);
        destroy_if_unused(connection);
    }
}

static bool expire(struct poller *poller, struct core *core)
{
    (void)poller;
    static uint64_t next_expiry_ns;
    uint64_t now_ns = core->now_ns;
    next_expiry_ns = MIN(next_expiry_ns, now_ns + EXPIRY_INTERVAL_NS);
    if (now_ns < crowded_until_ns || now_ns >= next_expiry_ns)
        free_ended(now_ns);
    if (now_ns < next_expiry_ns)
        return false;
    next_expiry_ns = now_ns + EXPIRY_INTERVAL_NS;
    LIST_EACH (queue, &dispatchers[0]->queues, struct io_queue, core_link) {
        struct connection *connection = connection_if_ours(queue);
        if (!connection)
            continue;
        const struct controller *controller = connection->queue.controller;
        /* What waits to be read may be the Keep Alive, if this core was the slow one. */
        bool silent = controller && !connection->readable;
        if (!controller && now_ns > connection->admission.deadline_ns)
            connection_close(connection, why_late(connection));
        else if (silent && controller_keep_alive_expired(controller, now_ns))
            connection_close(connection, "its keep-alive timer expired");
    }
    return false;
}

struct poller connection_expiry = {.poll = expire};

void connections_close_unassociated(void)
{
    LIST_EACH (connection, &unassociated, struct connection, admission.link)
        connection_close(connection, NULL);
}

void connections_cancel_all(void)
{
    LIST_EACH (queue, &dispatchers[0]->queues, struct io_queue, core_link) {
        if (connection_if_ours(queue))
            connection_close(connection_of(queue), NULL);
    }
    LIST_EACH (connection, &ended, struct connection, admission.link)
        connection->admission.deadline_ns = 0;
}

const struct connection *connection_by_number(unsigned number)
{
    return by_number[number];
}

unsigned connections_count(void)
{
    return connection_count;
}
