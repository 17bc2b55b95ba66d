/* Turns finished work into PDUs, one freight for each turn. */
#include "dpdk_app/core/mechanisms.h"
#include "dpdk_app/net/connection.h"

/* Pieces of a read end on a block boundary, and every turn may send one. */
#define PIECE_UNIT_BYTES ((size_t)4 * KIB)
/*
 * A latency command between every two TCP segments costs long reads a quarter of their bandwidth.
 * A second segment for each turn wins back half of that.
 */
#define LONG_READ_EXTRA_BYTES ((size_t)64 * KIB)
#define MIN_SEND_BYTES ((size_t)MAX_CAPSULE_DATA_BYTES)
#define CHUNK_STEP_BYTES ((size_t)16 * KIB)
/* A device finishes commands one by one, and a send for each would cost more than all else. */
#define FREIGHT_TIMER_NS (50 * NS_PER_US)
/* Likewise for R2Ts, while a host has a megabyte to send. */
#define SOLICITING_TIMER_NS (250 * NS_PER_US)
enum { FULL_FREIGHT_WEIGHT = 16, REPLY_WEIGHT = 2, UNDER_WAY_PER_WAITING = 4 };

static_assert(SLICE_MAX_BYTES <= (size_t)FREIGHT_MAX_PAYLOAD_BYTES, "a slice is one freight");

static void load(struct connection *connection, const void *header, const void *payload,
                 uint32_t payload_bytes)
{
    freight_load(&connection->core->freight, connection->format, header, payload, payload_bytes);
}

static void send_freight(struct connection *connection)
{
    struct stream *stream = connection->stream;
    struct core *core = connection->core;
    /* The kernel copies scattered blocks one TLB miss at a time; back to back, these overlap. */
    for (unsigned i = 1; i < core->freight.piece_count; i += 2)
        __builtin_prefetch(core->freight.pieces[i].iov_base, 0, 2);
    int error = freight_send(&core->freight, &connection->remainder, stream->ops->send, stream);
    dispatcher_return_borrowed(&core->dispatcher);
    if (error)
        connection_close(connection, NULL);
    if (freight_remains(&connection->remainder))
        connection->writable = false;
}

void connection_send_now(struct connection *connection, const void *header, const void *payload,
                         uint32_t payload_bytes)
{
    load(connection, header, payload, payload_bytes);
    send_freight(connection);
}

static void load_completions(struct connection *connection, struct completions completions)
{
    const struct nvme_queue *queue = &connection->queue;
    for (unsigned i = 0; i < completions.count; i++) {
        struct pdu_response pdu = {.common.type = PDU_RESPONSE, .completion = completions.items[i]};
        pdu.completion.sq_head = queue->flow_control ? queue->sq_head : NVME_SQ_HEAD_DISABLED;
        pdu.completion.sq_id = queue->qid;
        load(connection, &pdu, NULL, 0);
    }
}

static void load_response(struct connection *connection, struct request *request)
{
    struct nvme_completion completion = {
        .result = request->result, .cid = request->command.cid, .status = request->status << 1};
    struct completions completions = {1, {completion}};
    if (request->tagged_outside)
        completions.count =
            !request->windowed || !outside_stage_complete(&connection->outside, completion);
    else if (connection->stage.pipeline && request->command.opcode != NVME_FABRICS)
        completions = pdu_stage_complete(&connection->stage, completion, request->windowed,
                                         connection->core->now_ns);
    load_completions(connection, completions);
}

/* No request runs or arrives before the freight leaves, so its buffer stays as it is till then. */
static void retire(struct request *request)
{
    request_count(request);
    request_abandon(request);
}

static void load_reply(struct connection *connection, struct request *request)
{
    if (request->state == REQUEST_REPLYING) {
        load_response(connection, request);
        retire(request);
        return;
    }
    list_remove(&request->link);
    request->state = REQUEST_NEEDS_DATA;
    struct pdu_transfer pdu = {.common.type = PDU_R2T,
                               .cid = request->command.cid,
                               .transfer_tag = request - connection->requests,
                               .length = request->data_bytes};
    load(connection, &pdu, NULL, 0);
}

/* Returns the bytes loaded, which are none if the data is being written just now. */
static uint32_t load_data(struct connection *connection, struct request *request, size_t room_bytes)
{
    uint32_t bytes = MIN(request->data_bytes - request->moved_bytes,
                         room_bytes / PIECE_UNIT_BYTES * PIECE_UNIT_BYTES);
    const uint8_t *data = bytes ? request_borrow_data(request, bytes) : NULL;
    if (!data)
        return 0;
    bool last = request->moved_bytes + bytes == request->data_bytes;
    bool implied =
        last && !connection->queue.flow_control && !request->windowed && !request->result;
    struct pdu_transfer pdu = {.common.type = PDU_C2H_DATA,
                               .common.flags = (last ? PDU_LAST : 0) | (implied ? PDU_SUCCESS : 0),
                               .cid = request->command.cid,
                               .offset = request->moved_bytes,
                               .length = bytes};
    load(connection, &pdu, data, bytes);
    request->moved_bytes += bytes;
    if (last && !implied)
        load_response(connection, request);
    if (last)
        retire(request);
    return bytes;
}

static size_t send_remainder(struct connection *connection, size_t budget_bytes)
{
    struct stream *stream = connection->stream;
    ssize_t sent =
        freight_send_remainder(&connection->remainder, budget_bytes, stream->ops->send, stream);
    if (sent < 0) {
        connection_close(connection, NULL);
        return 0;
    }
    if ((size_t)sent < budget_bytes && freight_remains(&connection->remainder))
        connection->writable = false;
    return (size_t)sent;
}

static bool asked_enough(const struct lane_queue *queue)
{
    return queue->solicited_bytes >= MAX_TRANSFER_BYTES;
}

/*
 * A freight may wait while it is light, and only a small part of what is under way: commands in the
 * backend, or data that the host has been asked for.
 */
static bool is_light(const struct lane_queue *queue)
{
    unsigned weight = 0, count = 0;
    size_t unasked_bytes = 0;
    LIST_EACH (request, &queue->replies, struct request, link) {
        unasked_bytes += request->state == REQUEST_NEEDS_R2T ? request->data_bytes : 0;
        weight += REPLY_WEIGHT;
        count++;
        if (weight >= FULL_FREIGHT_WEIGHT)
            return false;
    }
    LIST_EACH (request, &queue->sending, struct request, link) {
        weight += howmany(request->data_bytes, PIECE_UNIT_BYTES);
        count++;
        if (weight >= FULL_FREIGHT_WEIGHT)
            return false;
    }
    if (asked_enough(queue))
        return count && unasked_bytes * UNDER_WAY_PER_WAITING <= queue->solicited_bytes;
    return count && !unasked_bytes && count * UNDER_WAY_PER_WAITING <= queue->in_flight;
}

static bool waits_for_more(struct connection *connection, const struct lane_queue *queue)
{
    struct core *core = connection->core;
    if (queue->lane != LANE_THROUGHPUT)
        return false;
    if ((queue->in_flight || queue->solicited_bytes) && !connection->stalled_windows &&
        !connection->outside.due_windows && mechanism_is_on(MECHANISM_FREIGHT_TIMER) &&
        is_light(queue)) {
        if (!connection->freight_due_ns) {
            connection->freight_due_ns =
                core->now_ns + (asked_enough(queue) ? SOLICITING_TIMER_NS : FREIGHT_TIMER_NS);
            list_append(&core->loading, &connection->loading_link);
        }
        if (core->now_ns < connection->freight_due_ns)
            return true;
    }
    connection->freight_due_ns = 0;
    list_remove(&connection->loading_link);
    return false;
}

/* What a socket does not take is copied aside, and nothing can overtake it. */
static void fit_chunk(struct connection *connection, size_t offered_bytes)
{
    size_t left_bytes = connection->remainder.end - connection->remainder.start;
    if (!mechanism_is_on(MECHANISM_ADAPTIVE_CHUNKS))
        connection->chunk_bytes = SLICE_MAX_BYTES;
    else if (left_bytes > CHUNK_STEP_BYTES)
        connection->chunk_bytes = MAX(connection->chunk_bytes / 2, SLICE_TIGHT_BYTES);
    else if (offered_bytes + PIECE_UNIT_BYTES > connection->chunk_bytes)
        connection->chunk_bytes = MIN(connection->chunk_bytes + CHUNK_STEP_BYTES, SLICE_MAX_BYTES);
}

size_t connection_send(struct connection *connection, struct lane_queue *queue, size_t budget_bytes)
{
    budget_bytes = MAX(budget_bytes, MIN_SEND_BYTES);
    if (!connection->writable)
        return 0;
    if (freight_remains(&connection->remainder))
        return send_remainder(connection, budget_bytes);
    if (waits_for_more(connection, queue))
        return 0;

    const struct freight *freight = &connection->core->freight;
    struct request *request = LIST_FRONT(&queue->sending, struct request, link);
    if (request && request->data_bytes > SLICE_TIGHT_BYTES)
        budget_bytes += LONG_READ_EXTRA_BYTES;
    budget_bytes = MIN(budget_bytes, connection->chunk_bytes);
    while (connection->stalled_windows && freight_has_room(freight)) {
        unsigned window = (unsigned)__builtin_ctz(connection->stalled_windows);
        connection->stalled_windows &= connection->stalled_windows - 1;
        load_completions(connection, pdu_stage_release(&connection->stage, window));
    }
    while (connection->outside.due_windows && freight_has_room(freight))
        load_completions(connection,
                         (struct completions){1, {outside_stage_take_due(&connection->outside)}});
    while ((request = LIST_FRONT(&queue->replies, struct request, link)) &&
           freight_has_room(freight))
        load_reply(connection, request);
    while ((request = LIST_FRONT(&queue->sending, struct request, link)) &&
           freight_has_room(freight)) {
        if (!load_data(connection, request, budget_bytes - freight->payload_bytes))
            break;
    }
    size_t cost_bytes = freight->payload_bytes + freight->framing_bytes;
    send_freight(connection);
    fit_chunk(connection, cost_bytes);
    return cost_bytes;
}
