/*
 * A freight is a batch of PDUs that leaves in one system call. It borrows payloads only until
 * that call returns: what the socket does not take is copied to the connection's remainder. So a
 * PDU has its place in the stream once it is loaded, and its source may change afterwards.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "common/pdu.h"
#include "common/util.h"

enum {
    FREIGHT_MAX_PAYLOAD_BYTES = 512 * KIB,
    FREIGHT_MAX_FRAMING_BYTES = 32 * KIB,
    FREIGHT_MAX_BYTES = FREIGHT_MAX_PAYLOAD_BYTES + FREIGHT_MAX_FRAMING_BYTES,
    FREIGHT_MAX_PIECES = 512,
};

/* What a connection negotiated for the PDUs that it sends. */
struct pdu_format {
    uint8_t digests;
    uint8_t alignment; /* the peer's HPDA or CPDA */
};

struct freight {
    unsigned piece_count;
    size_t payload_bytes;
    size_t framing_bytes;
    struct iovec pieces[FREIGHT_MAX_PIECES];
    uint8_t framing[FREIGHT_MAX_FRAMING_BYTES];
};

/* The unsent end of a freight. `bytes` has room for FREIGHT_MAX_BYTES. */
struct freight_remainder {
    uint8_t *bytes;
    size_t start, end;
};

/* Returns the bytes taken, 0 if the stream is full, or a negative errno. */
typedef ssize_t freight_send_fn(void *stream, const struct iovec *pieces, unsigned count);

static inline void freight_clear(struct freight *freight)
{
    freight->piece_count = 0;
    freight->payload_bytes = freight->framing_bytes = 0;
}

/* Whether the framing of a few more PDUs fits. Payload is the caller's to limit. */
static inline bool freight_has_room(const struct freight *freight)
{
    return freight->piece_count + 8 <= FREIGHT_MAX_PIECES &&
           freight->framing_bytes + KIB <= FREIGHT_MAX_FRAMING_BYTES;
}

static inline bool freight_remains(const struct freight_remainder *remainder)
{
    return remainder->start < remainder->end;
}

/* Appends a PDU. `header` needs its type and own flags; lengths and digests are filled in. */
void freight_load(struct freight *freight, struct pdu_format format, const void *header,
                  const void *payload, uint32_t payload_bytes);

/* Sends the freight behind any remainder, and clears it. Returns 0 or a negative errno. */
int freight_send(struct freight *freight, struct freight_remainder *remainder,
                 freight_send_fn *send, void *stream);

/* Sends up to `limit_bytes` of a remainder. Returns as `send` does. */
ssize_t freight_send_remainder(struct freight_remainder *remainder, size_t limit_bytes,
                               freight_send_fn *send, void *stream);
