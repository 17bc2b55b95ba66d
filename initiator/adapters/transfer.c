#include "initiator/adapters/transfer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/util.h"

/* For a block that others keep changing. */
enum { EAGER_TRIES = 3, MAX_TRIES = 10000, MAX_PAUSE_US = 2000 };

void transfer_prepare(struct laneway *session, const struct transfer *transfer, uint64_t user_data)
{
    struct laneway_request *request = laneway_get_request(session);
    assert(request);
    switch (transfer->kind) {
    case TRANSFER_READ:
        laneway_prep_read(request, transfer->buffer, transfer->bytes, transfer->offset);
        break;
    case TRANSFER_WRITE:
        laneway_prep_write(request, transfer->buffer, transfer->bytes, transfer->offset);
        break;
    case TRANSFER_SWAP:
        laneway_prep_compare_and_write(request, transfer->expected, transfer->buffer,
                                       transfer->bytes, transfer->offset);
        break;
    case TRANSFER_ZERO:
        laneway_prep_write_zeroes(request, transfer->bytes, transfer->offset);
        break;
    case TRANSFER_DISCARD:
        laneway_prep_discard(request, transfer->bytes, transfer->offset);
        break;
    case TRANSFER_FLUSH:
        laneway_prep_flush(request);
        break;
    }
    laneway_set_lane(request, transfer->lane);
    laneway_set_user_data(request, user_data);
    if (transfer->fua)
        laneway_set_fua(request);
}

int transfer_run_alone(void *session, const struct transfer *transfer)
{
    const struct laneway_completion *completion;
    transfer_prepare(session, transfer, 0);
    laneway_submit(session);
    int count = laneway_reap(session, &completion, 1, -1);
    return count == 1 ? completion->result : count;
}

/* `whole` is the read that has fetched the block, and a second block's room follows its buffer. */
static int write_part(const struct transfer *part, struct transfer whole, transfer_runner *run,
                      void *context)
{
    uint8_t *changed = memcpy((uint8_t *)whole.buffer + whole.bytes, whole.buffer, whole.bytes);
    if (part->kind == TRANSFER_WRITE)
        memcpy(changed + (part->offset - whole.offset), part->buffer, part->bytes);
    else
        memset(changed + (part->offset - whole.offset), 0, part->bytes);
    struct transfer change = {TRANSFER_SWAP, changed,   whole.bytes, whole.offset,
                              part->lane,    part->fua, whole.buffer};
    int result = run(context, &change);
    change.kind = TRANSFER_WRITE;
    return result == -EOPNOTSUPP ? run(context, &change) : result;
}

static int run_within_block(const struct transfer *part, uint32_t block_bytes, transfer_runner *run,
                            void *context)
{
    if (part->kind == TRANSFER_DISCARD)
        return 0;
    uint8_t *block = malloc((size_t)2 * block_bytes);
    if (!block)
        return -ENOMEM;
    size_t skip_bytes = part->offset % block_bytes;
    const struct transfer whole = {TRANSFER_READ, block, block_bytes, part->offset - skip_bytes,
                                   part->lane};
    int result = -EILSEQ;
    for (unsigned tries = 0; result == -EILSEQ && tries < MAX_TRIES; tries++) {
        if (tries >= EAGER_TRIES)
            usleep(monotonic_ns() % MAX_PAUSE_US);
        result = run(context, &whole);
        if (result == 0 && part->kind == TRANSFER_READ)
            memcpy(part->buffer, block + skip_bytes, part->bytes);
        else if (result == 0)
            result = write_part(part, whole, run, context);
    }
    free(block);
    return result == -EILSEQ ? -EBUSY : result;
}

int transfer_run_unaligned(const struct transfer *transfer, uint32_t block_bytes,
                           transfer_runner *run, void *context)
{
    int result = 0;
    for (uint64_t done = 0; result == 0 && done < transfer->bytes;) {
        struct transfer part = *transfer;
        uint64_t left_bytes = transfer->bytes - done;
        part.offset += done;
        if (transfer->kind == TRANSFER_READ || transfer->kind == TRANSFER_WRITE)
            part.buffer = (uint8_t *)transfer->buffer + done;
        if (part.offset % block_bytes || left_bytes < block_bytes) {
            part.bytes = MIN(left_bytes, block_bytes - part.offset % block_bytes);
            result = run_within_block(&part, block_bytes, run, context);
        } else {
            part.bytes = left_bytes - left_bytes % block_bytes;
            result = run(context, &part);
        }
        done += part.bytes;
    }
    return result;
}
