#include "common/freight.h"

#include <errno.h>
#include <string.h>

/* Claims framing bytes, as part of the last piece when that ends where they begin. */
static uint8_t *claim_framing(struct freight *freight, size_t length)
{
    uint8_t *start = freight->framing + freight->framing_bytes;
    freight->framing_bytes += length;
    struct iovec *next = &freight->pieces[freight->piece_count];
    if (freight->piece_count && (uint8_t *)next[-1].iov_base + next[-1].iov_len == start) {
        next[-1].iov_len += length;
    } else {
        *next = (struct iovec){start, length};
        freight->piece_count++;
    }
    return start;
}

void freight_load(struct freight *freight, struct pdu_format format, const void *header,
                  const void *payload, uint32_t payload_bytes)
{
    assert(freight->payload_bytes + payload_bytes <= FREIGHT_MAX_PAYLOAD_BYTES);
    unsigned type = ((const struct pdu_common *)header)->type;
    bool padded = payload_bytes && pdu_takes_digests(type);
    unsigned digests = pdu_takes_digests(type) ? format.digests : 0;
    if (!payload_bytes)
        digests &= PDU_HEADER_DIGEST;

    unsigned header_bytes = pdu_header_bytes(type);
    unsigned header_end = header_bytes + (digests & PDU_HEADER_DIGEST ? PDU_DIGEST_BYTES : 0);
    unsigned trailer_bytes = digests & PDU_DATA_DIGEST ? PDU_DIGEST_BYTES : 0;
    unsigned data_offset = header_end;
    if (padded && format.alignment)
        data_offset = roundup(header_end, (format.alignment + 1U) * 4);

    uint8_t *raw = claim_framing(freight, data_offset);
    memcpy(raw, header, header_bytes);
    if (data_offset > header_end)
        memset(raw + header_end, 0, data_offset - header_end);
    struct pdu_common *common = (struct pdu_common *)raw;
    common->flags |= digests;
    common->header_bytes = header_bytes;
    common->data_offset = padded ? data_offset : 0;
    common->total_bytes = data_offset + payload_bytes + trailer_bytes;
    if (digests & PDU_HEADER_DIGEST) {
        uint32_t digest = pdu_digest(0, raw, header_bytes);
        memcpy(raw + header_bytes, &digest, sizeof(digest));
    }
    if (!payload_bytes)
        return;

    freight->pieces[freight->piece_count++] = (struct iovec){(void *)payload, payload_bytes};
    freight->payload_bytes += payload_bytes;
    if (trailer_bytes) {
        uint32_t digest = pdu_digest(0, payload, payload_bytes);
        memcpy(claim_framing(freight, sizeof(digest)), &digest, sizeof(digest));
    }
}

static int keep_unsent(const struct freight *freight, size_t sent_bytes,
                       struct freight_remainder *remainder)
{
    size_t unsent_bytes = freight->payload_bytes + freight->framing_bytes - sent_bytes;
    if (!unsent_bytes)
        return 0;
    if (remainder->end + unsent_bytes > FREIGHT_MAX_BYTES)
        return -ENOBUFS;
    for (unsigned i = 0; i < freight->piece_count; i++) {
        const struct iovec *piece = &freight->pieces[i];
        size_t skip = MIN(sent_bytes, piece->iov_len);
        sent_bytes -= skip;
        memcpy(remainder->bytes + remainder->end, (const uint8_t *)piece->iov_base + skip,
               piece->iov_len - skip);
        remainder->end += piece->iov_len - skip;
    }
    return 0;
}

int freight_send(struct freight *freight, struct freight_remainder *remainder,
                 freight_send_fn *send, void *stream)
{
    ssize_t sent = 0;
    if (freight->piece_count && !freight_remains(remainder))
        sent = send(stream, freight->pieces, freight->piece_count);
    int result = sent < 0 ? (int)sent : keep_unsent(freight, (size_t)sent, remainder);
    freight_clear(freight);
    return result;
}

ssize_t freight_send_remainder(struct freight_remainder *remainder, size_t limit_bytes,
                               freight_send_fn *send, void *stream)
{
    struct iovec piece = {remainder->bytes + remainder->start,
                          MIN(limit_bytes, remainder->end - remainder->start)};
    ssize_t sent = send(stream, &piece, 1);
    if (sent > 0)
        remainder->start += (size_t)sent;
    if (!freight_remains(remainder))
        remainder->start = remainder->end = 0;
    return sent;
}
