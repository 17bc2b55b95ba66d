/* Turns a host's PDUs into requests. Nothing here is trusted. */
#include <errno.h>
#include <string.h>

#include "dpdk_app/io/region.h"
#include "dpdk_app/nvme/commands.h"
#include "dpdk_app/transport/tcp/connection.h"

static void terminate(struct connection *connection, struct pdu_fault fault)
{
    /* Hosts want the offending header back; only its common part is sure to have been read. */
    const struct pdu_reader *reader = &connection->receiver.reader;
    uint32_t header_bytes = reader->part == PDU_IN_HEADER
                                ? MIN(reader->part_done_bytes, PDU_MAX_HEADER_BYTES)
                                : reader->header.common.header_bytes;
    struct pdu_terminate pdu = {
        .common.type = PDU_C2H_TERMINATE, .code = fault.code, .detail = fault.detail};
    connection_send_now(connection, &pdu, reader->header_raw, header_bytes);
    connection_close(connection, fault.reason);
}
#define TERMINATE(code, detail, reason) \
    terminate(connection, (struct pdu_fault){code, detail, reason})
#define BAD_FIELD(field, reason) \
    TERMINATE(PDU_FAULT_HEADER_FIELD, offsetof(union pdu_header, field), reason)

static void initialize(struct connection *connection)
{
    const struct pdu_initialize *request = &connection->receiver.reader.header.initialize;
    if (request->version != 0) {
        TERMINATE(PDU_FAULT_UNSUPPORTED, offsetof(struct pdu_initialize, version),
                  "unknown PDU format version");
        return;
    }
    if (request->alignment > PDU_MAX_ALIGNMENT) {
        BAD_FIELD(initialize.alignment, "data alignment is out of range");
        return;
    }
    uint8_t digests = request->digests & PDU_DIGESTS;
    connection->state = CONNECTION_OPEN;
    connection->sender.format = (struct pdu_format){digests, request->alignment};
    connection->receiver.reader.digests = digests;
    struct pdu_initialize response = {
        .common.type = PDU_IC_RESPONSE, .digests = digests, .limit = MAX_TRANSFER_BYTES};
    connection_send_now(connection, &response, NULL, 0);
}

/* Checks that the command says where exactly its data is, and that any in-capsule data came. */
static uint16_t check_data_pointer(const struct connection *connection, struct request *request)
{
    uint32_t capsule_bytes = connection->receiver.reader.payload_bytes;
    const struct nvme_command *command = &request->command;
    if (!request->data_bytes)
        return capsule_bytes ? REFUSE(NVME_SGL_LENGTH_INVALID) : NVME_SUCCESS;
    if (!(command->flags & NVME_FLAGS_PSDT_MASK))
        return REFUSE(NVME_INVALID_FIELD);
    if (request->queue->region && !request->kind->execute && !capsule_bytes &&
        (command->sgl.type == SHARED_SGL_TYPE || command->sgl.type == SHARED_R2T_SGL_TYPE)) {
        request->needs_r2t =
            command->sgl.type == SHARED_R2T_SGL_TYPE && request->io.operation == IO_WRITE;
        return region_find_data(request->queue->region, request);
    }
    bool in_capsule = command->sgl.type == NVME_SGL_IN_CAPSULE &&
                      request->kind->direction == NVME_DATA_TO_CONTROLLER;
    if (!in_capsule && command->sgl.type != NVME_SGL_TRANSPORT)
        return REFUSE(NVME_SGL_TYPE_INVALID);
    if (in_capsule && command->sgl.address != 0)
        return REFUSE(NVME_SGL_OFFSET_INVALID);
    if (command->sgl.length != request->data_bytes ||
        capsule_bytes != (in_capsule ? request->data_bytes : 0))
        return REFUSE(NVME_SGL_LENGTH_INVALID);
    return NVME_SUCCESS;
}

static void begin_command(struct connection *connection, const struct pdu_input *input)
{
    struct pdu_reader *reader = &connection->receiver.reader;
    if (reader->payload_bytes > MAX_CAPSULE_DATA_BYTES) {
        TERMINATE(PDU_FAULT_DATA_LIMIT, 0, "a capsule carries more than 8 KiB of data");
        return;
    }
    /* Any status would reach an application. With none, the host sends it to the next target. */
    if (connection->queue.io.draining) {
        connection->receiver.arriving = NULL;
        return;
    }
    struct nvme_queue *queue = &connection->queue;
    queue->io.pool.limit_count = queue->entries + MAX_ASYNC_EVENTS;
    struct request *request = connection->receiver.arriving = request_take(&queue->io);
    if (!request) {
        TERMINATE(PDU_FAULT_SEQUENCE, 0, "more commands are outstanding than the queue holds");
        return;
    }
    queue->sq_head = queue->sq_head + 1 >= queue->entries ? 0 : queue->sq_head + 1;

    request->command = reader->header.command.command;
    request->status = command_parse(request);
    if (!request->status)
        request->status = check_data_pointer(connection, request);
    if (request->status || !reader->payload_bytes)
        return;

    /* Memory takes a write within this turn, so its data can usually stay where it was received. */
    const uint8_t *in_place = pdu_reader_peek_payload(reader, input);
    if (in_place && request->io.operation == IO_WRITE && volume_is_memory(request->io.volume)) {
        request_set_data(request, in_place);
        connection->receiver.borrowers[connection->receiver.borrower_count++] = request;
    } else {
        request_set_data(request, reader->sink = request->slot);
    }
}

void connection_keep_borrowed_data(struct connection *connection)
{
    while (connection->receiver.borrower_count) {
        struct request *request =
            connection->receiver.borrowers[--connection->receiver.borrower_count];
        if (request->state >= REQUEST_NEEDS_TAG && request->state < REQUEST_IN_BACKEND)
            request_set_data(request,
                             memcpy(request->slot, request_data(request), request->data_bytes));
    }
}

static void finish_command(struct connection *connection)
{
    if (connection->receiver.reader.payload_damaged)
        connection->receiver.arriving->status = NVME_TRANSIENT_TRANSPORT_ERROR;
    connection_steer(connection, connection->receiver.arriving,
                     &connection->receiver.reader.header.command);
}

/* Each command gets one R2T for all its data, and its transfer tag is its place in `requests`. */
static void begin_data(struct connection *connection)
{
    struct pdu_reader *reader = &connection->receiver.reader;
    const struct pdu_transfer *pdu = &reader->header.transfer;
    if (pdu->transfer_tag >= connection->queue.io.pool.made_count ||
        connection->requests[pdu->transfer_tag].state != REQUEST_NEEDS_DATA) {
        BAD_FIELD(transfer.transfer_tag, "data came that no R2T asked for");
        return;
    }
    struct request *request = &connection->requests[pdu->transfer_tag];
    uint32_t missing_bytes = request->data_bytes - request->moved_bytes;
    if (pdu->cid != request->command.cid) {
        BAD_FIELD(transfer.cid, "data names another command than its R2T did");
    } else if ((request->in_region ? 0 : pdu->length) != reader->payload_bytes || !pdu->length) {
        BAD_FIELD(transfer.length, "data length differs from the PDU's");
    } else if (pdu->offset != request->moved_bytes || pdu->length > missing_bytes) {
        TERMINATE(PDU_FAULT_DATA_RANGE, 0, "data is out of order, or past what its R2T asked for");
    } else if ((pdu->common.flags & PDU_LAST) && pdu->length < missing_bytes) {
        BAD_FIELD(common.flags, "data is marked last before its end");
    } else {
        connection->receiver.arriving = request;
        reader->sink = request_data(request) + request->moved_bytes;
    }
}

static void finish_data(struct request *request, const struct pdu_reader *reader)
{
    if (reader->payload_damaged)
        request->status = NVME_TRANSIENT_TRANSPORT_ERROR;
    request->moved_bytes += reader->header.transfer.length;
    if (request->moved_bytes == request->data_bytes)
        request_data_arrived(request);
}

static void begin_pdu(struct connection *connection, const struct pdu_input *input)
{
    uint8_t type = connection->receiver.reader.header.common.type;
    if (type == PDU_H2C_TERMINATE)
        connection_close(connection, "the host reported a protocol error");
    else if (type != PDU_IC_REQUEST && type != PDU_COMMAND && type != PDU_H2C_DATA)
        BAD_FIELD(common.type, "only a controller sends that PDU type");
    else if ((type == PDU_IC_REQUEST) != (connection->state == CONNECTION_NEW))
        TERMINATE(PDU_FAULT_SEQUENCE, 0, "ICReq must come first, and only once");
    else if (type == PDU_IC_REQUEST)
        initialize(connection);
    else if (type == PDU_COMMAND)
        begin_command(connection, input);
    else
        begin_data(connection);
}

static void finish_pdu(struct connection *connection)
{
    const struct pdu_reader *reader = &connection->receiver.reader;
    if (reader->header.common.type == PDU_COMMAND && connection->receiver.arriving)
        finish_command(connection);
    else if (reader->header.common.type == PDU_H2C_DATA)
        finish_data(connection->receiver.arriving, reader);
}

static size_t read_stream(struct connection *connection, const struct iovec plan[2])
{
    struct tls *tls = connection->tls;
    ssize_t received =
        tls ? tls_receive(tls, plan) : connection->stream->ops->receive(connection->stream, plan);
    if (received < 0) {
        connection_close(connection, received == -EBADMSG ? "a TLS record was not valid" : NULL);
        return 0;
    }
    bool has_more =
        tls ? tls_has_input(tls) : (size_t)received == plan[0].iov_len + plan[1].iov_len;
    connection->readable = has_more || connection->peer_closed;
    return (size_t)received;
}

size_t connection_receive(struct connection *connection, size_t budget_bytes)
{
    struct pdu_reader *reader = &connection->receiver.reader;
    bool unheard = connection->state == CONNECTION_UNHEARD;
    struct iovec plan[2];
    pdu_reader_plan(reader, connection->here->scratch, unheard ? 1 : budget_bytes, plan);
    size_t received = read_stream(connection, plan);
    if (unheard && received) {
        if (*connection->here->scratch == TLS_FIRST_BYTE) {
            connection_begin_tls(connection);
            return received;
        }
        connection->state = CONNECTION_NEW;
    }

    struct pdu_input input = pdu_reader_received(reader, plan, received);
    enum pdu_event event;
    while (connection->state <= CONNECTION_OPEN &&
           (event = pdu_reader_step(reader, &input)) != PDU_NEEDS_BYTES) {
        if (event == PDU_HEADER_READ)
            begin_pdu(connection, &input);
        else if (event == PDU_FINISHED)
            finish_pdu(connection);
        else
            terminate(connection, reader->fault);
    }
    connection_follow_commands(connection);
    return received;
}
