/*
 * A malloc bdev lends its memory through SPDK's zero-copy interface. One loan covers all of it for
 * the volume's life, so that reads are sent from where they lie, as the ram backend's are.
 */
#include "dpdk_app/backend/ram.h"
#include "dpdk_app/backend/spdk/bdev.h"
#include "dpdk_app/backend/spdk/runners.h"

/* Other modules may lend a copy, and a loan would get round SPDK's rate limits. */
static bool can_lend(struct spdk_bdev *bdev)
{
    uint64_t limits[SPDK_BDEV_QOS_NUM_RATE_LIMIT_TYPES], limited = 0;
    spdk_bdev_get_qos_rate_limits(bdev, limits);
    for (size_t i = 0; i < ARRAY_LENGTH(limits); i++)
        limited |= limits[i];
    return !limited && !spdk_bdev_get_md_size(bdev) &&
           strcmp(spdk_bdev_get_module_name(bdev), "malloc") == 0;
}

static void borrowed(struct spdk_bdev_io *request, bool succeeded, void *argument)
{
    struct bdev_state *state = argument;
    if (succeeded)
        state->loan = request;
    else
        spdk_bdev_free_io(request);
    errand_finish(succeeded ? 0 : -EIO);
}

static void borrow(void *argument)
{
    struct bdev_state *state = argument;
    int error = -ENOTSUP;
    if (can_lend(state->bdev))
        error = spdk_bdev_zcopy_start(state->descriptor, state->channels[0], &state->memory, 1, 0,
                                      spdk_bdev_get_num_blocks(state->bdev), true, borrowed, state);
    if (error)
        errand_finish(error);
}

bool bdev_borrow_memory(struct bdev_state *state)
{
    return errand_run(STEWARD, borrow, state) == 0;
}

static void give_back(void *argument)
{
    const struct bdev_state *state = argument;
    int error = spdk_bdev_zcopy_end(state->loan, true, bdev_finish_errand, NULL);
    if (error)
        errand_finish(error);
}

void bdev_return_memory(struct bdev_state *state)
{
    if (state->loan)
        errand_run(STEWARD, give_back, state);
}

const uint8_t *bdev_memory_locate(const struct volume *volume, uint64_t offset)
{
    return (uint8_t *)((const struct bdev_state *)volume->state)->memory.iov_base + offset;
}

void bdev_memory_submit(struct backend_io *io, struct backend_core *core)
{
    (void)core;
    ram_transfer_at(io, (uint8_t *)bdev_memory_locate(io->volume, io->offset));
    io->done(io, 0);
}
