/* A queue on one of a region's rings. */
#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>

#include "initiator/lib/region.h"

static struct region_header *header_of(const struct region *region)
{
    return (struct region_header *)region->bytes;
}

static size_t staging_offset(enum lane lane)
{
    return REGION_DATA_OFFSET + lane * STAGING_BYTES;
}

static uint64_t unit_run(uint32_t bytes)
{
    return (UINT64_C(1) << howmany(bytes, STAGING_UNIT_BYTES)) - 1;
}

/* Says where in the region the target finds the data. False until there is room to stage it. */
static bool place_data(struct queue *queue, struct command *command)
{
    struct region *region = queue->region;
    size_t offset = (uintptr_t)command->data - (uintptr_t)region->bytes;
    command->entry.sgl.type = REGION_SGL_TYPE;
    command->entry.sgl.address = command->data_bytes ? offset : 0;
    if (!command->data_bytes || (offset < region->size && !(offset & (region->block_bytes - 1))))
        return true;
    uint64_t *used = &region->cursors[queue->lane].staged_units,
             run = unit_run(command->data_bytes);
    for (unsigned unit = 0; unit <= (unsigned)__builtin_clzll(run); unit++) {
        if (*used & run << unit)
            continue;
        *used |= run << unit;
        command->staged = true;
        command->entry.sgl.address = staging_offset(queue->lane) + unit * STAGING_UNIT_BYTES;
        if (nvme_data_direction(&command->entry) == NVME_DATA_TO_CONTROLLER)
            memcpy(region->bytes + command->entry.sgl.address, command->data, command->data_bytes);
        return true;
    }
    return false;
}

void ring_send(struct queue *queue, size_t slice_bytes)
{
    struct region *region = queue->region;
    struct region_header *header = header_of(region);
    struct ring_cursor *cursor = &region->cursors[queue->lane];
    size_t copied_bytes = 0;
    struct command *command;
    while (copied_bytes < slice_bytes &&
           (command = LIST_FRONT(&queue->unsent, struct command, link))) {
        queue->stalled = !place_data(queue, command);
        if (queue->stalled)
            break;
        copied_bytes += command->staged ? command->data_bytes : 0;
        union ring_command *slot =
            &header->rings[queue->lane].commands[cursor->submitted++ % RING_ENTRIES];
        const size_t rest = offsetof(union ring_command, sequence) + sizeof(slot->sequence);
        memcpy(slot->before, &command->entry, sizeof(slot->before));
        memcpy((uint8_t *)slot + rest, (uint8_t *)&command->entry + rest, sizeof(*slot) - rest);
        atomic_store_explicit(&slot->sequence, cursor->submitted, memory_order_release);
        command->state = COMMAND_SENT;
        list_remove(&command->link);
    }
    atomic_thread_fence(memory_order_seq_cst);
    if (header->target_asleep && atomic_exchange(&header->target_asleep, 0))
        (void)eventfd_write(region->doorbell_fd, 1);
}

/* The next completion, or 0. */
static uint64_t peek(const struct region *region, enum lane lane)
{
    uint32_t reaped = region->cursors[lane].reaped;
    uint64_t entry = atomic_load_explicit(
        &header_of(region)->rings[lane].completions[reaped % RING_ENTRIES], memory_order_acquire);
    return (uint32_t)entry == reaped + 1 ? entry : 0;
}

bool ring_receive(struct queue *queue, size_t slice_bytes)
{
    struct region *region = queue->region;
    struct ring_cursor *cursor = &region->cursors[queue->lane];
    size_t copied_bytes = 0;
    uint64_t entry;
    while (copied_bytes < slice_bytes && (entry = peek(region, queue->lane))) {
        uint16_t cid = entry >> 32;
        struct command *command = cid < ARRAY_LENGTH(queue->by_cid) ? queue->by_cid[cid] : NULL;
        if (!command || command->state != COMMAND_SENT)
            return FAIL(queue->why, -EPROTO, "a ring completed a command that is not outstanding");
        cursor->reaped++;
        command->status = entry >> 48 & NVME_STATUS_MASK;
        if (command->staged) {
            size_t offset = command->entry.sgl.address;
            if (!command->status && nvme_data_direction(&command->entry) == NVME_DATA_TO_HOST)
                memcpy(command->data, region->bytes + offset, command->data_bytes);
            copied_bytes += command->data_bytes;
            cursor->staged_units &=
                ~(unit_run(command->data_bytes)
                  << (offset - staging_offset(queue->lane)) / STAGING_UNIT_BYTES);
            queue->stalled = false;
        }
        command->state = COMMAND_IDLE;
        queue->by_cid[cid] = NULL;
        queue->heard = true;
        list_append(&queue->finished, &command->link);
    }
    return true;
}

bool region_expect(struct region *region)
{
    header_of(region)->client_asleep = 1;
    atomic_thread_fence(memory_order_seq_cst);
    return !peek(region, LANE_LATENCY) && !peek(region, LANE_THROUGHPUT);
}
