/* What the adapters ask of a volume, as a value; and any range of bytes on top of whole blocks. */
#pragma once

#include <laneway.h>
#include <stdbool.h>

enum transfer_kind {
    TRANSFER_READ,
    TRANSFER_WRITE,
    TRANSFER_ZERO,
    TRANSFER_DISCARD,
    TRANSFER_FLUSH,
    TRANSFER_SWAP, /* a write of one block, if that holds `expected` */
};

struct transfer {
    enum transfer_kind kind;
    void *buffer;
    uint64_t bytes, offset;
    enum laneway_lane lane;
    bool fua;
    const void *expected;
};

/* Fills in a request, of which the session must have one to spare. Does not submit it. */
void transfer_prepare(struct laneway *session, const struct transfer *transfer, uint64_t user_data);

/* Does a transfer of whole blocks, and returns 0 or a negative errno. */
typedef int transfer_runner(void *context, const struct transfer *transfer);

/* The runner for a session that has nothing else in flight. */
int transfer_run_alone(void *session, const struct transfer *transfer);

static inline bool transfer_is_aligned(const struct transfer *transfer, uint32_t block_bytes)
{
    return !((transfer->offset | transfer->bytes) & (block_bytes - 1));
}

/*
 * Does a transfer of any bytes. A block that is written in part is read first, and then written
 * only if it has not changed. On a target that cannot check that, the caller must keep other writes
 * away meanwhile. A discard leaves such a block alone.
 */
int transfer_run_unaligned(const struct transfer *transfer, uint32_t block_bytes,
                           transfer_runner *run, void *context);
