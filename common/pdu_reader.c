#include "common/pdu_reader.h"

#include <string.h>

#include "common/util.h"

/* From this size, a system call for each payload is cheaper than copying it out of scratch. */
#define DIRECT_PAYLOAD_BYTES (32 * KIB)
/* Enough for the headers between two payloads. */
#define BETWEEN_PAYLOADS_BYTES 256U
/* Another large payload is expected until this many PDUs have come without one. */
#define DIRECT_PDUS 4

static size_t available(const struct pdu_input *input)
{
    return (size_t)(input->end - input->next);
}

static uint32_t digest_bytes(const struct pdu_reader *reader, unsigned which)
{
    bool carried = (reader->digests & which) && pdu_takes_digests(reader->header.common.type);
    return carried ? PDU_DIGEST_BYTES : 0;
}

static uint32_t trailer_bytes(const struct pdu_reader *reader)
{
    return reader->payload_bytes ? digest_bytes(reader, PDU_DATA_DIGEST) : 0;
}

/* Advances through a part, copying it unless `into` is NULL. True once `wanted` bytes are in. */
static bool take(struct pdu_reader *reader, struct pdu_input *input, void *into, uint32_t wanted)
{
    if (reader->part_done_bytes >= wanted)
        return true;
    size_t count = MIN(available(input), wanted - reader->part_done_bytes);
    if (into)
        memcpy((uint8_t *)into + reader->part_done_bytes, input->next, count);
    input->next += count;
    reader->part_done_bytes += count;
    return reader->part_done_bytes == wanted;
}

static void enter(struct pdu_reader *reader, enum pdu_part part)
{
    reader->part = part;
    reader->part_done_bytes = 0;
}

static enum pdu_event bad_field(struct pdu_reader *reader, size_t offset, const char *reason)
{
    reader->fault = (struct pdu_fault){PDU_FAULT_HEADER_FIELD, offset, reason};
    return PDU_MALFORMED;
}
#define BAD_FIELD(field, reason) bad_field(reader, offsetof(struct pdu_common, field), reason)

static enum pdu_event measure_payload(struct pdu_reader *reader, uint32_t header_end)
{
    const struct pdu_common *common = &reader->header.common;
    reader->padding_bytes = reader->payload_bytes = 0;
    reader->direct_pdus -= reader->direct_pdus > 0;
    if (common->total_bytes == header_end)
        return PDU_HEADER_READ;

    switch (common->type) {
    case PDU_H2C_TERMINATE:
    case PDU_C2H_TERMINATE:
        if (common->total_bytes > PDU_MAX_TERMINATE_BYTES)
            return BAD_FIELD(total_bytes, "terminate request is too long");
        reader->payload_bytes = common->total_bytes - header_end;
        return PDU_HEADER_READ;
    case PDU_COMMAND:
    case PDU_H2C_DATA:
    case PDU_C2H_DATA:
        break;
    default:
        return BAD_FIELD(total_bytes, "this PDU type carries no data");
    }

    if ((common->flags ^ reader->digests) & PDU_DATA_DIGEST)
        return BAD_FIELD(flags, "data digest flag differs from what was negotiated");
    if (common->data_offset < header_end)
        return BAD_FIELD(data_offset, "data begins inside the header");
    uint32_t framing = common->data_offset + digest_bytes(reader, PDU_DATA_DIGEST);
    if (common->total_bytes <= framing)
        return BAD_FIELD(total_bytes, "PDU ends before its data begins");
    reader->padding_bytes = common->data_offset - header_end;
    reader->payload_bytes = common->total_bytes - framing;
    if (reader->payload_bytes >= DIRECT_PAYLOAD_BYTES)
        reader->direct_pdus = DIRECT_PDUS;
    return PDU_HEADER_READ;
}

static enum pdu_event read_header(struct pdu_reader *reader, struct pdu_input *input)
{
    const struct pdu_common *common = &reader->header.common;
    if (!take(reader, input, reader->header_raw, sizeof(*common)))
        return PDU_NEEDS_BYTES;

    unsigned header_bytes = pdu_header_bytes(common->type);
    if (!header_bytes)
        return BAD_FIELD(type, "unknown PDU type");
    if (common->header_bytes != header_bytes)
        return BAD_FIELD(header_bytes, "wrong header length for the PDU type");
    if (pdu_takes_digests(common->type) && ((common->flags ^ reader->digests) & PDU_HEADER_DIGEST))
        return BAD_FIELD(flags, "header digest flag differs from what was negotiated");
    uint32_t header_end = header_bytes + digest_bytes(reader, PDU_HEADER_DIGEST);
    if (common->total_bytes < header_end)
        return BAD_FIELD(total_bytes, "PDU is shorter than its header");
    if (!take(reader, input, reader->header_raw, header_end))
        return PDU_NEEDS_BYTES;

    if (header_end > header_bytes) {
        uint32_t received;
        memcpy(&received, reader->header_raw + header_bytes, sizeof(received));
        if (received != pdu_digest(0, reader->header_raw, header_bytes)) {
            reader->fault =
                (struct pdu_fault){PDU_FAULT_HEADER_DIGEST, received, "wrong header digest"};
            return PDU_MALFORMED;
        }
    }
    reader->sink = NULL;
    reader->computed_digest = reader->received_digest = 0;
    enter(reader, PDU_IN_PADDING);
    return measure_payload(reader, header_end);
}

static void digest_payload(struct pdu_reader *reader, const void *bytes, size_t length)
{
    if (length && trailer_bytes(reader))
        reader->computed_digest = pdu_digest(reader->computed_digest, bytes, length);
}

enum pdu_event pdu_reader_step(struct pdu_reader *reader, struct pdu_input *input)
{
    if (reader->part == PDU_IN_HEADER)
        return read_header(reader, input);

    if (reader->part == PDU_IN_PADDING) {
        if (!take(reader, input, NULL, reader->padding_bytes))
            return PDU_NEEDS_BYTES;
        enter(reader, PDU_IN_PAYLOAD);
    }
    if (reader->part == PDU_IN_PAYLOAD) {
        const uint8_t *start = input->next;
        bool whole = take(reader, input, reader->sink, reader->payload_bytes);
        digest_payload(reader, start, (size_t)(input->next - start));
        if (!whole)
            return PDU_NEEDS_BYTES;
        enter(reader, PDU_IN_DIGEST);
    }
    if (!take(reader, input, &reader->received_digest, trailer_bytes(reader)))
        return PDU_NEEDS_BYTES;
    reader->payload_damaged = reader->received_digest != reader->computed_digest;
    enter(reader, PDU_IN_HEADER);
    return PDU_FINISHED;
}

const uint8_t *pdu_reader_peek_payload(const struct pdu_reader *reader,
                                       const struct pdu_input *input)
{
    size_t rest = (size_t)reader->padding_bytes + reader->payload_bytes + trailer_bytes(reader);
    return available(input) >= rest ? input->next + reader->padding_bytes : NULL;
}

void pdu_reader_plan(const struct pdu_reader *reader, void *scratch, size_t limit_bytes,
                     struct iovec plan[2])
{
    plan[0] = (struct iovec){NULL, 0};
    plan[1] = (struct iovec){scratch, limit_bytes};
    if (!reader->direct_pdus)
        return;

    size_t rest = reader->part == PDU_IN_PAYLOAD && reader->sink
                      ? reader->payload_bytes - reader->part_done_bytes
                      : 0;
    if (rest)
        plan[0] = (struct iovec){reader->sink + reader->part_done_bytes, MIN(rest, limit_bytes)};
    plan[1].iov_len = rest <= limit_bytes ? MIN(limit_bytes, BETWEEN_PAYLOADS_BYTES) : 0;
}

struct pdu_input pdu_reader_received(struct pdu_reader *reader, const struct iovec plan[2],
                                     size_t bytes)
{
    size_t direct = MIN(bytes, plan[0].iov_len);
    digest_payload(reader, plan[0].iov_base, direct);
    reader->part_done_bytes += direct;
    const uint8_t *scratch = plan[1].iov_base;
    return (struct pdu_input){scratch, scratch + (bytes - direct)};
}
