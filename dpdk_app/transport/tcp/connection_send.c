/* Turns finished work into PDUs, one freight for each turn. */
#include "dpdk_app/transport/tcp/connection.h"

/* Pieces of a read end on a block boundary, and every turn may send one. */
#define PIECE_UNIT_BYTES ((size_t)4 * KIB)
/*
 * A latency command between every two TCP segments costs long reads a quarter of their bandwidth.
 * A second segment for each turn wins back half of that.
 */
#define LONG_READ_EXTRA_BYTES ((size_t)64 * KIB)
#define MIN_SEND_BYTES ((size_t)MAX_CAPSULE_DATA_BYTES)

static_assert(SLICE_MAX_BYTES <= (size_t)FREIGHT_MAX_PAYLOAD_BYTES, "a slice is one freight");

static void load(struct connection *connection, const void *header, const void *payload,
                 uint32_t payload_bytes)
{
    freight_load(&connection->here->freight, connection->sender.format, header, payload,
                 payload_bytes);
}

ssize_t connection_write(void *connection, const struct iovec *pieces, unsigned count)
{
    const struct connection *self = connection;
    return self->tls ? tls_send(self->tls, pieces, count)
                     : self->stream->ops->send(self->stream, pieces, count);
}

static void send_freight(struct connection *connection)
{
    struct freight *freight = &connection->here->freight;
    /* The kernel copies scattered blocks one TLB miss at a time; back to back, these overlap. */
    for (unsigned i = 1; i < freight->piece_count; i += 2)
        __builtin_prefetch(freight->pieces[i].iov_base, 0, 2);
    int error =
        freight_send(freight, &connection->sender.remainder,
                     connection->lender.offer_count ? lender_write : connection_write, connection);
    lender_note_sent(connection);
    dispatcher_return_borrowed(connection->queue.io.lanes->dispatcher);
    if (error)
        connection_close(connection, NULL);
    if (freight_remains(&connection->sender.remainder))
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
        completions.count = !request->windowed ||
                            !outside_stage_complete(&connection->steering.outside, completion);
    else if (connection->steering.stage.pipeline && request->command.opcode != NVME_FABRICS)
        completions = pdu_stage_complete(&connection->steering.stage, completion, request->windowed,
                                         connection->queue.io.core->now_ns);
    load_completions(connection, completions);
}

/* No request runs or arrives before the freight leaves, so its buffer stays as it is till then. */
static void retire(struct request *request)
{
    request_count(request);
    request_free(request);
}

static void load_reply(struct connection *connection, struct request *request)
{
    if (request->state == REQUEST_REPLYING) {
        load_response(connection, request);
        retire(request);
        return;
    }
    list_remove(&request->link);
    request_set_state(request, REQUEST_NEEDS_DATA);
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
    struct iovec data = bytes ? request_borrow_data(request, bytes) : (struct iovec){0};
    if (!(bytes = data.iov_len))
        return 0;
    bool last = request->moved_bytes + bytes == request->data_bytes;
    bool implied =
        last && !connection->queue.flow_control && !request->windowed && !request->result;
    struct pdu_transfer pdu = {.common.type = PDU_C2H_DATA,
                               .common.flags = (last ? PDU_LAST : 0) | (implied ? PDU_SUCCESS : 0),
                               .cid = request->command.cid,
                               .offset = request->moved_bytes,
                               .length = bytes};
    load(connection, &pdu, data.iov_base, bytes);
    if (request->lease.pool)
        lender_offer(connection, request, data);
    request->moved_bytes += bytes;
    if (last && !implied)
        load_response(connection, request);
    if (last && request->lent)
        lender_keep(connection, request);
    if (last)
        retire(request);
    return bytes;
}

static size_t send_remainder(struct connection *connection, size_t budget_bytes)
{
    ssize_t sent = freight_send_remainder(&connection->sender.remainder, budget_bytes,
                                          connection_write, connection);
    if (sent < 0) {
        connection_close(connection, NULL);
        return 0;
    }
    if ((size_t)sent < budget_bytes && freight_remains(&connection->sender.remainder))
        connection->writable = false;
    return (size_t)sent;
}

/* What a stream does not take has to be copied aside. */
static size_t fit_to_stream(struct connection *connection, size_t data_bytes)
{
    const struct stream *stream = connection->stream;
    if (!stream->ops->room_bytes)
        return data_bytes;
    size_t room_bytes = stream->ops->room_bytes(stream);
    connection->writable = room_bytes >= 2 * MIN_SEND_BYTES;
    return connection->writable ? MIN(data_bytes, room_bytes - room_bytes / 32) : 0;
}

size_t connection_send(struct connection *connection, struct lane_queue *queue, size_t budget_bytes)
{
    budget_bytes = MAX(budget_bytes, MIN_SEND_BYTES);
    if (!connection->writable)
        return 0;
    if (freight_remains(&connection->sender.remainder))
        return send_remainder(connection, budget_bytes);
    size_t allowed_bytes =
        pace_holds_freight(connection, queue) ? 0 : pace_data_bytes(connection, queue);
    if (!allowed_bytes || !(allowed_bytes = fit_to_stream(connection, allowed_bytes)))
        return 0;

    const struct freight *freight = &connection->here->freight;
    struct request *request = LIST_FRONT(&queue->sending, struct request, link);
    if (request && request->data_bytes > SLICE_TIGHT_BYTES)
        budget_bytes += LONG_READ_EXTRA_BYTES;
    budget_bytes = MIN(budget_bytes, allowed_bytes);
    while (connection->steering.stalled_windows && freight_has_room(freight)) {
        unsigned window = (unsigned)__builtin_ctz(connection->steering.stalled_windows);
        connection->steering.stalled_windows &= connection->steering.stalled_windows - 1;
        load_completions(connection, pdu_stage_release(&connection->steering.stage, window));
    }
    while (connection->steering.outside.due_windows && freight_has_room(freight))
        load_completions(
            connection,
            (struct completions){1, {outside_stage_take_due(&connection->steering.outside)}});
    while ((request = LIST_FRONT(&queue->replies, struct request, link)) &&
           freight_has_room(freight))
        load_reply(connection, request);
    while ((request = LIST_FRONT(&queue->sending, struct request, link)) &&
           freight_has_room(freight)) {
        if (!load_data(connection, request, budget_bytes - freight->payload_bytes))
            break;
    }
    size_t data_bytes = freight->payload_bytes, cost_bytes = data_bytes + freight->framing_bytes;
    send_freight(connection);
    pace_note_sent(connection, queue, data_bytes);
    return cost_bytes;
}
