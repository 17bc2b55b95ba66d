/* Cuts an untrusted byte stream into PDUs, checking their framing and digests. */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

#include "common/pdu.h"

enum pdu_event {
    PDU_NEEDS_BYTES,
    PDU_HEADER_READ, /* check `header`, then set `sink` or leave it NULL to skip the payload */
    PDU_FINISHED,    /* the payload is in; `payload_damaged` says if its digest was wrong */
    PDU_MALFORMED,   /* see `fault`; the stream cannot be read further */
};

enum pdu_part { PDU_IN_HEADER, PDU_IN_PADDING, PDU_IN_PAYLOAD, PDU_IN_DIGEST };

/* Zero it to begin. */
struct pdu_reader {
    union {
        union pdu_header header;
        uint8_t header_raw[PDU_MAX_HEADER_BYTES + PDU_DIGEST_BYTES];
    };
    uint8_t digests;     /* as negotiated */
    uint8_t direct_pdus; /* nonzero while payloads are large */
    bool payload_damaged;
    enum pdu_part part;
    uint32_t part_done_bytes;
    uint32_t padding_bytes;
    uint32_t payload_bytes;
    uint8_t *sink;
    uint32_t computed_digest, received_digest;
    struct pdu_fault fault;
};

struct pdu_input {
    const uint8_t *next, *end;
};

/* Consumes input up to the next event. */
enum pdu_event pdu_reader_step(struct pdu_reader *reader, struct pdu_input *input);

/* After PDU_HEADER_READ: the payload where it lies, if the input holds the rest of the PDU. */
const uint8_t *pdu_reader_peek_payload(const struct pdu_reader *reader,
                                       const struct pdu_input *input);

/*
 * Plans a read of about `limit_bytes`. Large payloads go straight to their sink, in `plan[0]`;
 * everything else goes to the scratch buffer, in `plan[1]`.
 */
void pdu_reader_plan(const struct pdu_reader *reader, void *scratch, size_t limit_bytes,
                     struct iovec plan[2]);

/* Accounts for a planned read, and returns the input that it left in the scratch buffer. */
struct pdu_input pdu_reader_received(struct pdu_reader *reader, const struct iovec plan[2],
                                     size_t bytes);
