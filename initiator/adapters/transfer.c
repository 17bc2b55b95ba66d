#include "initiator/adapters/transfer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"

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

static int run_within_block(const struct transfer *part, uint32_t block_bytes, transfer_runner *run,
                            void *context)
{
    if (part->kind == TRANSFER_DISCARD)
        return 0;
    uint8_t *block = malloc(block_bytes);
    if (!block)
        return -ENOMEM;
    size_t skip_bytes = part->offset % block_bytes;
    struct transfer whole = {TRANSFER_READ, block, block_bytes, part->offset - skip_bytes,
                             part->lane};
    int result = run(context, &whole);
    if (result == 0 && part->kind == TRANSFER_READ) {
        memcpy(part->buffer, block + skip_bytes, part->bytes);
    } else if (result == 0) {
        if (part->kind == TRANSFER_WRITE)
            memcpy(block + skip_bytes, part->buffer, part->bytes);
        else
            memset(block + skip_bytes, 0, part->bytes);
        whole.kind = TRANSFER_WRITE;
        whole.fua = part->fua;
        result = run(context, &whole);
    }
    free(block);
    return result;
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
