/* A queue on one of a region's rings. On the mediated path its commands go through the kernel. */
#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "initiator/lib/region.h"

static void post(union ring_command *slot, const struct nvme_command *entry, uint32_t sequence)
{
    const size_t rest = offsetof(union ring_command, sequence) + sizeof(slot->sequence);
    memcpy(slot->before, entry, sizeof(slot->before));
    memcpy((uint8_t *)slot + rest, (const uint8_t *)entry + rest, sizeof(*slot) - rest);
    atomic_store_explicit(&slot->sequence, sequence, memory_order_release);
}

static bool place_data(struct queue *queue, struct command *command)
{
    command->entry.sgl.type = REGION_SGL_TYPE;
    if (queue->region->path != LOCAL_MEDIATED ||
        command->entry.opcode != NVME_IO_DATASET_MANAGEMENT)
        return staging_place(queue, command);
    memcpy((uint8_t *)&command->entry + MEDIATED_RANGE_OFFSET, &command->range,
           sizeof(command->range));
    return true;
}

bool ring_send(struct queue *queue, size_t slice_bytes)
{
    struct region *region = queue->region;
    struct region_header *header = header_of(region);
    struct ring_cursor *cursor = &region->cursors[queue->lane];
    union ring_command *batch = queue->workspace->batch;
    size_t copied_bytes = 0, batch_count = 0;
    struct command *command;
    while (copied_bytes < slice_bytes &&
           (command = LIST_FRONT(&queue->unsent, struct command, link)) &&
           place_data(queue, command)) {
        copied_bytes += command->staged ? command->data_bytes : 0;
        union ring_command *slot =
            &header->rings[queue->lane].commands[cursor->submitted % RING_ENTRIES];
        if (region->path == LOCAL_MEDIATED) {
            slot = &batch[batch_count++];
            command->entry.cdw3 = queue->lane;
        }
        post(slot, &command->entry, ++cursor->submitted);
        command->state = COMMAND_SENT;
        list_remove(&command->link);
    }
    if (batch_count && TEMP_FAILURE_RETRY(send(region->socket_fd, batch,
                                               batch_count * sizeof(*batch), MSG_NOSIGNAL)) < 0)
        return FAIL(queue->why, errno == EPIPE ? -ECONNRESET : -errno,
                    "the connection to the target was lost: %s", strerror(errno));
    atomic_thread_fence(memory_order_seq_cst);
    if (header->target_asleep && atomic_exchange(&header->target_asleep, 0))
        (void)eventfd_write(region->doorbell_fd, 1);
    return true;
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
    size_t copied_bytes = 0;
    uint64_t entry;
    while (copied_bytes < slice_bytes && (entry = peek(region, queue->lane))) {
        uint16_t cid = entry >> 32;
        struct command *command = cid < ARRAY_LENGTH(queue->by_cid) ? queue->by_cid[cid] : NULL;
        if (!command || command->state != COMMAND_SENT)
            return FAIL(queue->why, -EPROTO, "a ring completed a command that is not outstanding");
        region->cursors[queue->lane].reaped++;
        command->status = entry >> 48 & NVME_STATUS_MASK;
        copied_bytes += command->staged ? command->data_bytes : 0;
        staging_finish(queue, command);
        command->state = COMMAND_IDLE;
        queue->by_cid[cid] = NULL;
        queue->heard = true;
        list_append(&queue->finished, &command->link);
    }
    return true;
}

bool region_expect(struct region *region)
{
    if (region->socket_fd >= 0)
        header_of(region)->client_asleep = 1;
    atomic_thread_fence(memory_order_seq_cst);
    return !peek(region, LANE_LATENCY) && !peek(region, LANE_THROUGHPUT);
}

static bool drain_socket(const struct region *region)
{
    char bytes[64];
    /* The mediated path's socket gives one message at a time. */
    ssize_t count, full_count = region->path == LOCAL_MEDIATED ? 1 : sizeof(bytes);
    while ((count = recv(region->socket_fd, bytes, sizeof(bytes), MSG_DONTWAIT)) == full_count)
        continue;
    return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

bool region_check_target(struct region *region, struct failure *why)
{
    return (region->device_fd >= 0 ? vm_is_served(region) : drain_socket(region)) ||
           FAIL(why, -ECONNRESET, "the connection to the target was lost: it ended the session");
}
