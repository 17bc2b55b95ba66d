/* What a target sends: data, requests for data, and completions, plain or coalesced. */
#include <errno.h>
#include <string.h>

#include "initiator/lib/region.h"

static bool violation(const struct queue *queue, const char *what)
{
    return FAIL(queue->why, -EPROTO, "the target broke the NVMe/TCP protocol: %s", what);
}

static bool accept_initialization(struct queue *queue)
{
    const struct pdu_initialize *response = &queue->reader.header.initialize;
    if (response->version != 0 || response->alignment > PDU_MAX_ALIGNMENT ||
        response->limit < 4 * KIB || response->limit % 4)
        return violation(queue, "its ICResp is not valid");
    if ((response->digests & PDU_DIGESTS) != queue->format.digests)
        return FAIL(queue->why, -EOPNOTSUPP, "the target does not agree to the digests asked for");
    queue->reader.digests = queue->format.digests;
    queue->format.alignment = response->alignment;
    queue->max_h2c_bytes = response->limit;
    return true;
}

static struct command *sent_command(const struct queue *queue, unsigned cid)
{
    struct command *command = cid < ARRAY_LENGTH(queue->by_cid) ? queue->by_cid[cid] : NULL;
    return command && command->state == COMMAND_SENT ? command : NULL;
}

static bool finish(struct queue *queue, unsigned cid, uint16_t status, uint64_t result)
{
    struct command *command = sent_command(queue, cid);
    if (!command)
        return violation(queue, "it completed a command that is not outstanding");
    /* SPDK sends no more of an Authentication Receive than its message fills. */
    if (!status && command->moved_bytes != command->data_bytes &&
        command->entry.opcode != NVME_FABRICS)
        return violation(queue, "it reported success before all the data had moved");
    command->status = !status && command->damaged ? NVME_TRANSIENT_TRANSPORT_ERROR : status;
    command->result = result;
    staging_finish(queue, command);
    command->state = COMMAND_IDLE;
    queue->by_cid[cid] = NULL;
    list_append(&queue->finished, &command->link);

    unsigned window = cid / WINDOW_SLOTS;
    if (window < WINDOW_COUNT &&
        !(queue->unreported_slots[window] &= ~(UINT32_C(1) << cid % WINDOW_SLOTS)))
        queue->free_windows |= UINT32_C(1) << window;
    return true;
}

static bool take_response(struct queue *queue)
{
    const struct nvme_completion *completion = &queue->reader.header.response.completion;
    uint16_t status = completion->status >> 1 & NVME_STATUS_MASK;
    if (!queue->extension || completion->result >> 32 != COALESCED_DW1)
        return finish(queue, completion->cid, status, completion->result);

    if (status || completion->cid % WINDOW_SLOTS || completion->cid >= FIRST_UNWINDOWED_CID)
        return violation(queue, "a coalesced completion is not valid");
    for (uint32_t slots = (uint32_t)completion->result; slots; slots &= slots - 1) {
        if (!finish(queue, completion->cid + (unsigned)__builtin_ctz(slots), NVME_SUCCESS, 0))
            return false;
    }
    return true;
}

static bool take_r2t(struct queue *queue)
{
    const struct pdu_transfer *pdu = &queue->reader.header.transfer;
    struct command *command = sent_command(queue, pdu->cid);
    if (!command || nvme_data_direction(&command->entry) != NVME_DATA_TO_CONTROLLER ||
        command->moved_bytes != command->requested_bytes || pdu->offset != command->moved_bytes ||
        !pdu->length || pdu->length > command->data_bytes - command->moved_bytes)
        return violation(queue, "an R2T asks for data that no command owes");
    command->requested_bytes += pdu->length;
    command->transfer_tag = pdu->transfer_tag;
    list_append(&queue->sending_data, &command->link);
    return true;
}

static bool begin_data(struct queue *queue)
{
    struct pdu_reader *reader = &queue->reader;
    const struct pdu_transfer *pdu = &reader->header.transfer;
    struct command *command = sent_command(queue, pdu->cid);
    if (!command || !command->data_bytes ||
        nvme_data_direction(&command->entry) != NVME_DATA_TO_HOST ||
        pdu->length != reader->payload_bytes || pdu->offset != command->moved_bytes ||
        pdu->length > command->data_bytes - command->moved_bytes)
        return violation(queue, "it sent data that no command has room for");
    queue->arriving = command;
    reader->sink = command->data + command->moved_bytes;
    return true;
}

static bool finish_data(struct queue *queue)
{
    const struct pdu_reader *reader = &queue->reader;
    struct command *command = queue->arriving;
    command->moved_bytes += reader->payload_bytes;
    command->damaged |= reader->payload_damaged;
    return !(reader->header.common.flags & PDU_SUCCESS) ||
           finish(queue, command->entry.cid, NVME_SUCCESS, 0);
}

static bool begin_pdu(struct queue *queue)
{
    const union pdu_header *header = &queue->reader.header;
    if (header->common.type == PDU_C2H_TERMINATE)
        return FAIL(queue->why, -EPROTO, "the target ended the connection with fatal error %u",
                    header->terminate.code);
    if ((header->common.type == PDU_IC_RESPONSE) != !queue->max_h2c_bytes)
        return violation(queue, "ICResp must come first, and only once");
    switch (header->common.type) {
    case PDU_IC_RESPONSE:
        return accept_initialization(queue);
    case PDU_RESPONSE:
        return take_response(queue);
    case PDU_R2T:
        return take_r2t(queue);
    case PDU_C2H_DATA:
        return begin_data(queue);
    default:
        return violation(queue, "only a host sends that PDU type");
    }
}

static bool parse(struct queue *queue, struct pdu_input input)
{
    struct pdu_reader *reader = &queue->reader;
    for (bool healthy = true; healthy;) {
        switch (pdu_reader_step(reader, &input)) {
        case PDU_NEEDS_BYTES:
            return true;
        case PDU_HEADER_READ:
            healthy = begin_pdu(queue);
            break;
        case PDU_FINISHED:
            healthy = reader->header.common.type != PDU_C2H_DATA || finish_data(queue);
            break;
        case PDU_MALFORMED:
            healthy = violation(queue, reader->fault.reason);
            break;
        }
    }
    return false;
}

bool queue_receive(struct queue *queue, size_t slice_bytes)
{
    /* The last quarter of a slice is not worth another system call. */
    for (size_t moved_bytes = 0; moved_bytes < slice_bytes / 4 * 3;) {
        struct iovec plan[2];
        pdu_reader_plan(&queue->reader, queue->workspace->scratch, slice_bytes - moved_bytes, plan);
        ssize_t received =
            queue->tls ? tls_receive(queue->tls, plan) : transport_receive(queue->fd, plan);
        if (received < 0)
            return FAIL(queue->why, (int)received, "the connection to the target was lost: %s",
                        strerror((int)-received));
        queue->heard |= received > 0;
        if (!parse(queue, pdu_reader_received(&queue->reader, plan, (size_t)received)))
            return false;
        moved_bytes += (size_t)received;
        if ((size_t)received < plan[0].iov_len + plan[1].iov_len)
            break;
    }
    return true;
}
