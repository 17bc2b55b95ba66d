/* Data that is not in the region passes through it, at the cost of one more copy. */
#include <string.h>

#include "initiator/lib/region.h"

/* Slots are never shared, so the lock is only there to be measured: a dead target may keep it. */
#define LOCK_PATIENCE_NS (100 * NS_PER_MS)

static size_t staging_offset(enum lane lane)
{
    return REGION_DATA_OFFSET + lane * STAGING_BYTES;
}

static uint64_t unit_run(uint32_t bytes)
{
    return (UINT64_C(1) << howmany(bytes, STAGING_UNIT_BYTES)) - 1;
}

static void copy(const struct region *region, void *to, const void *from, size_t bytes)
{
    _Atomic uint32_t *lock = &header_of(region)->slot_lock;
    bool locking = region->without & LANEWAY_LOCK_FREE_SLOTS;
    uint64_t give_up_ns = locking ? monotonic_ns() + LOCK_PATIENCE_NS : 0;
    while (locking && (*lock || atomic_exchange(lock, 1)) && monotonic_ns() < give_up_ns)
        continue;
    memcpy(to, from, bytes);
    if (locking)
        *lock = 0;
}

bool staging_needed(const struct region *region, const struct command *command)
{
    size_t offset = (uintptr_t)command->data - (uintptr_t)region->bytes;
    return command->data_bytes && (offset >= region->size || offset & (region->block_bytes - 1) ||
                                   region->without & LANEWAY_ZERO_COPY);
}

bool staging_place(struct queue *queue, struct command *command)
{
    struct region *region = queue->region;
    if (!staging_needed(region, command)) {
        command->entry.sgl.address = command->data_bytes ? command->data - region->bytes : 0;
        return true;
    }
    uint64_t *used = &region->cursors[queue->lane].staged_units,
             run = unit_run(command->data_bytes);
    for (unsigned unit = 0; unit <= (unsigned)__builtin_clzll(run); unit++) {
        if (*used & run << unit)
            continue;
        *used |= run << unit;
        command->staged = true;
        command->entry.sgl.address = staging_offset(queue->lane) + unit * STAGING_UNIT_BYTES;
        if (nvme_data_direction(&command->entry) == NVME_DATA_TO_CONTROLLER)
            copy(region, region->bytes + command->entry.sgl.address, command->data,
                 command->data_bytes);
        return true;
    }
    queue->stalled = true;
    return false;
}

void staging_finish(struct queue *queue, struct command *command)
{
    if (!command->staged)
        return;
    struct region *region = queue->region;
    size_t offset = command->entry.sgl.address;
    if (!command->status && nvme_data_direction(&command->entry) == NVME_DATA_TO_HOST)
        copy(region, command->data, region->bytes + offset, command->data_bytes);
    region->cursors[queue->lane].staged_units &=
        ~(unit_run(command->data_bytes)
          << (offset - staging_offset(queue->lane)) / STAGING_UNIT_BYTES);
    queue->stalled = false;
}
