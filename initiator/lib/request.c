/* Requests, and how they become commands: split, tagged and gathered into windows. */
#include <errno.h>
#include <string.h>

#include "initiator/lib/session.h"

/* Without data to move, a command's length is limited only to keep it well inside any timeout. */
#define MAX_ZERO_BYTES (UINT64_C(16) * MIB)
#define MAX_DISCARD_BYTES (UINT64_C(256) * MIB)
/* A window's commands are reaped together, so it covers a small part of what is in flight. */
enum { WINDOWS_IN_FLIGHT = 4, MAX_WINDOW_BYTES = 256 * KIB };
/* Data in a region is not waiting in a socket, and each completion costs the target a send. */
enum { MAX_STAGED_WINDOW_BYTES = STAGING_BYTES / 4, MAX_ZERO_COPY_WINDOW_BYTES = 2 * MIB };

struct laneway_request *laneway_get_request(struct laneway *session)
{
    struct laneway_request *request = LIST_FRONT(&session->free, struct laneway_request, link);
    if (request) {
        list_remove(&request->link);
        *request = (struct laneway_request){0};
        list_append(&session->taken, &request->link);
    }
    return request;
}

static void prepare(struct laneway_request *request, enum operation operation, const void *buffer,
                    uint64_t bytes, uint64_t offset)
{
    request->operation = operation;
    request->buffer = (uint8_t *)buffer;
    request->bytes = bytes;
    request->offset = offset;
}

void laneway_prep_read(struct laneway_request *request, void *buffer, size_t bytes, uint64_t offset)
{
    prepare(request, OPERATION_READ, buffer, bytes, offset);
}

void laneway_prep_write(struct laneway_request *request, const void *buffer, size_t bytes,
                        uint64_t offset)
{
    prepare(request, OPERATION_WRITE, buffer, bytes, offset);
}

void laneway_prep_compare_and_write(struct laneway_request *request, const void *expected,
                                    const void *buffer, size_t bytes, uint64_t offset)
{
    prepare(request, OPERATION_SWAP, buffer, bytes, offset);
    request->expected = (uint8_t *)expected;
}

void laneway_prep_write_zeroes(struct laneway_request *request, uint64_t bytes, uint64_t offset)
{
    prepare(request, OPERATION_ZERO, NULL, bytes, offset);
}

void laneway_set_deallocate(struct laneway_request *request)
{
    request->deallocates = true;
}

void laneway_prep_discard(struct laneway_request *request, uint64_t bytes, uint64_t offset)
{
    prepare(request, OPERATION_DISCARD, NULL, bytes, offset);
}

void laneway_prep_flush(struct laneway_request *request)
{
    prepare(request, OPERATION_FLUSH, NULL, 0, 0);
}

void laneway_set_user_data(struct laneway_request *request, uint64_t user_data)
{
    request->completion.user_data = user_data;
}

void laneway_set_lane(struct laneway_request *request, enum laneway_lane lane)
{
    request->lane = lane;
}

void laneway_set_fua(struct laneway_request *request)
{
    request->fua = true;
}

static bool moves_data(const struct laneway_request *request)
{
    return request->operation >= OPERATION_READ && request->operation <= OPERATION_SWAP;
}

static uint64_t max_command_bytes(const struct laneway *session,
                                  const struct laneway_request *request)
{
    if (moves_data(request))
        return session->link->controller.max_transfer_bytes;
    return request->operation == OPERATION_ZERO ? MAX_ZERO_BYTES : MAX_DISCARD_BYTES;
}

static int check_swap(const struct link *link, const struct laneway_request *request)
{
    if (!request->expected || request->bytes != 1U << link->volume.block_shift)
        return REPORT(-EINVAL,
                      "Compare and Write takes one block, and what that is expected to hold");
    return link->controller.fuses
               ? 0
               : REPORT(-EOPNOTSUPP, "the target does not offer Compare and Write");
}

static int check(const struct laneway *session, const struct laneway_request *request)
{
    const struct namespace_info *volume = &session->link->volume;
    uint64_t volume_bytes = volume->block_count << volume->block_shift;
    unsigned needed = request->operation == OPERATION_ZERO      ? NVME_ONCS_WRITE_ZEROES
                      : request->operation == OPERATION_DISCARD ? NVME_ONCS_DATASET_MANAGEMENT
                                                                : 0;
    if (session->error)
        return session_error(session);
    if (request->operation == OPERATION_NONE || request->lane > LANEWAY_LANE_THROUGHPUT ||
        (moves_data(request) && !request->buffer))
        return REPORT(-EINVAL, "a request lacks an operation, a buffer or a valid lane");
    if (needed & ~session->link->controller.optional_commands)
        return REPORT(-EOPNOTSUPP, "the target does not offer that operation");
    if ((request->offset | request->bytes) & ((1U << volume->block_shift) - 1) ||
        (!request->bytes && request->operation != OPERATION_FLUSH))
        return REPORT(-EINVAL,
                      "offset and length must be whole blocks of %u bytes, and length not 0",
                      1U << volume->block_shift);
    /* The target judges one command; of several, it would run those before the end. */
    if (request->bytes > max_command_bytes(session, request) &&
        (request->offset > volume_bytes || request->bytes > volume_bytes - request->offset))
        return REPORT(-ERANGE, "a request reaches past the end of the volume");
    return request->operation == OPERATION_SWAP ? check_swap(session->link, request) : 0;
}

void request_fail(struct laneway *session, struct laneway_request *request, int error)
{
    request->completion.result = error;
    request->unfinished = 0;
    list_append(&session->done, &request->link);
}

static enum lane lane_of(const struct laneway *session, const struct laneway_request *request)
{
    if (request->lane == LANEWAY_LANE_DEFAULT)
        return session->link->controller.tenant_lane;
    return request->lane == LANEWAY_LANE_LATENCY ? LANE_LATENCY : LANE_THROUGHPUT;
}

void request_enqueue(struct laneway *session, struct laneway_request *request)
{
    struct channel *channel = &session->channels[lane_of(session, request)];
    if (!channel->queue)
        channel = &session->channels[LANE_THROUGHPUT];
    request->issued = false;
    request->issued_bytes = 0;
    request->completion.result = 0;
    request->completion.nvme_status = 0;
    request->unfinished = 1;
    channel->request_count++;
    list_append(&channel->backlog, &request->link);
}

void request_submit(struct laneway *session, struct laneway_request *request)
{
    int error = check(session, request);
    if (error) {
        request_fail(session, request, error);
        return;
    }
    if (request->lane == LANEWAY_LANE_DEFAULT)
        request->lane = session->lane;
    request->covered_writes = session->finished_writes;
    request_enqueue(session, request);
}

/* Fills a command with the request's next piece. */
static void cut_command(const struct laneway *session, struct laneway_request *request,
                        struct command *command)
{
    static const uint8_t opcodes[] = {[OPERATION_READ] = NVME_IO_READ,
                                      [OPERATION_WRITE] = NVME_IO_WRITE,
                                      [OPERATION_SWAP] = NVME_IO_WRITE,
                                      [OPERATION_ZERO] = NVME_IO_WRITE_ZEROES,
                                      [OPERATION_DISCARD] = NVME_IO_DATASET_MANAGEMENT,
                                      [OPERATION_FLUSH] = NVME_IO_FLUSH};
    uint64_t bytes =
        MIN(request->bytes - request->issued_bytes, max_command_bytes(session, request));
    uint64_t first_block =
        (request->offset + request->issued_bytes) >> session->link->volume.block_shift;
    uint32_t block_count = bytes >> session->link->volume.block_shift;
    struct nvme_command *entry = &command->entry;
    command->request = request;
    entry->opcode = opcodes[request->operation];
    entry->nsid = session->link->volume.nsid;
    if (request->operation == OPERATION_DISCARD) {
        command->range = (struct nvme_dsm_range){0, block_count, first_block};
        command->data = (uint8_t *)&command->range;
        command->data_bytes = sizeof(command->range);
        entry->cdw11 = NVME_DSM_DEALLOCATE;
    } else if (request->operation != OPERATION_FLUSH) {
        entry->first_block = first_block;
        entry->cdw12 =
            (block_count - 1) | (request->fua ? NVME_CDW12_FUA : 0) |
            (request->deallocates && request->operation == OPERATION_ZERO ? NVME_CDW12_DEALLOCATE
                                                                          : 0);
    }
    if (moves_data(request)) {
        command->data = request->buffer + request->issued_bytes;
        command->data_bytes = bytes;
    }
    request->issued = true;
    request->issued_bytes += bytes;
    /* The last command takes the place that the request held for itself. */
    if (request->issued_bytes < request->bytes)
        request->unfinished++;
    else
        list_remove(&request->link);
}

struct window {
    struct command *last; /* NULL while none is open */
    unsigned number, size, used;
};

static unsigned window_size(const struct laneway *session, const struct channel *channel,
                            const struct command *first)
{
    if (session->options.window_size)
        return session->options.window_size;
    unsigned depth = MIN(channel->request_count, session->link->controller.max_queue_entries);
    unsigned fitting = MAX_WINDOW_BYTES / MAX(first->data_bytes, 1);
    if (session->link->region.bytes && staging_needed(&session->link->region, first))
        fitting = MAX_STAGED_WINDOW_BYTES / MAX(first->data_bytes, STAGING_UNIT_BYTES);
    else if (session->link->region.bytes)
        fitting = MAX_ZERO_COPY_WINDOW_BYTES / MAX(first->data_bytes, 1);
    return MIN(MIN(depth / WINDOWS_IN_FLIGHT, fitting), WINDOW_SLOTS);
}

static void close_window(struct window *window)
{
    if (window->last)
        window->last->entry.tag |= TAG_DRAIN;
    window->last = NULL;
}

/* Returns the command's CID, or CID_UNWINDOWED. */
static int place_in_window(const struct laneway *session, struct channel *channel,
                           struct window *window, struct command *command)
{
    struct queue *queue = channel->queue;
    if (!window->last) {
        unsigned size = window_size(session, channel, command);
        if (size < 2 || !queue->free_windows)
            return CID_UNWINDOWED;
        *window =
            (struct window){.number = (unsigned)__builtin_ctz(queue->free_windows), .size = size};
        queue->free_windows &= queue->free_windows - 1;
    }
    unsigned slot = window->used++;
    queue->unreported_slots[window->number] |= UINT32_C(1) << slot;
    window->last = command;
    if (window->used == window->size)
        close_window(window);
    return (int)(window->number * WINDOW_SLOTS + slot);
}

/* The two follow each other in the queue. False if it has no room for both. */
static bool issue_swap(const struct laneway *session, struct queue *queue,
                       struct laneway_request *request)
{
    if (queue->idle.next == queue->idle.previous)
        return false;
    struct command *compare = queue_take_command(queue), *write = queue_take_command(queue);
    cut_command(session, request, write);
    *compare = *write;
    request->unfinished++;
    compare->entry.opcode = NVME_IO_COMPARE;
    compare->entry.cdw12 &= ~NVME_CDW12_FUA;
    compare->data = request->expected;
    compare->entry.flags = NVME_FLAGS_FUSED_FIRST;
    write->entry.flags = NVME_FLAGS_FUSED_SECOND;
    queue_start_command(queue, compare, CID_UNWINDOWED);
    queue_start_command(queue, write, CID_UNWINDOWED);
    return true;
}

void channel_issue(struct laneway *session, struct channel *channel)
{
    struct queue *queue = channel->queue;
    struct window window = {0};
    struct laneway_request *request;
    while ((request = LIST_FRONT(&channel->backlog, struct laneway_request, link))) {
        if (request->operation == OPERATION_SWAP && issue_swap(session, queue, request))
            continue;
        struct command *command =
            request->operation == OPERATION_SWAP ? NULL : queue_take_command(queue);
        if (!command)
            break;
        cut_command(session, request, command);
        enum lane lane = lane_of(session, request);
        int cid = CID_UNWINDOWED;
        if (queue->extension && lane == LANE_THROUGHPUT)
            cid = place_in_window(session, channel, &window, command);
        /* Without a tag, a command follows its tenant's lane even when that changes. */
        if (queue->extension && (cid != CID_UNWINDOWED || request->lane != LANEWAY_LANE_DEFAULT)) {
            command->entry.tenant = session->link->controller.tenant;
            command->entry.tag |= TAG_VALID | (lane == LANE_LATENCY ? TAG_LATENCY : 0) |
                                  (cid != CID_UNWINDOWED ? TAG_WINDOWED : 0);
        }
        queue_start_command(queue, command, cid);
    }
    close_window(&window);
}

static int errno_for(uint16_t status)
{
    switch (status) {
    case NVME_INVALID_OPCODE:
        return EOPNOTSUPP;
    case NVME_INVALID_FIELD:
        return EINVAL;
    case NVME_INVALID_NAMESPACE:
        return ENODEV;
    case NVME_WRITE_PROTECTED:
        return EROFS;
    case NVME_LBA_OUT_OF_RANGE:
        return ERANGE;
    case NVME_ACCESS_DENIED:
        return EACCES;
    case NVME_RESERVATION_CONFLICT:
        return EBADE;
    case NVME_COMPARE_FAILURE:
        return EILSEQ;
    case NVME_CAPACITY_EXCEEDED:
        return ENOSPC;
    default:
        return EIO;
    }
}

/* A flush must not vouch for writes that the target's machine had in a cache when it went down. */
static void account(struct laneway *session, struct laneway_request *request)
{
    if (request->operation != OPERATION_FLUSH) {
        session->finished_writes += request_writes(request) && !request->fua;
    } else if (!request->completion.result) {
        if (session->flushed_writes < MIN(session->doubtful_writes, request->covered_writes))
            request->completion.result = REPORT(
                -EIO,
                "the target's machine has restarted, so writes since the last flush may be lost");
        session->flushed_writes = MAX(session->flushed_writes, request->covered_writes);
    }
}

/* Of two that are fused, the one that only followed the other says little. */
static bool is_consequence(uint16_t status)
{
    return status == NVME_ABORTED_FAILED_FUSED || status == NVME_ABORTED_MISSING_FUSED;
}

static void note_failure(struct laneway_request *request, uint16_t status)
{
    if (request->completion.result && !is_consequence(request->completion.nvme_status))
        return;
    bool is_unknown = request->operation == OPERATION_SWAP && status == NVME_INVALID_FIELD;
    int error = is_unknown ? EOPNOTSUPP : errno_for(status);
    request->completion.nvme_status = status;
    request->completion.result =
        REPORT(-error, "a command failed with NVMe status %#x: %s", status,
               error == EBADE    ? "another host has reserved the volume"
               : error == EILSEQ ? "the block does not hold what was expected"
                                 : strerror(error));
}

bool channel_collect(struct laneway *session, struct channel *channel)
{
    bool healthy = true;
    LIST_EACH (command, &channel->queue->finished, struct command, link) {
        struct laneway_request *request = command->request;
        uint16_t status = command->status;
        queue_free_command(channel->queue, command);
        if (status == NVME_ABORTED_QUEUE_DELETED &&
            !(session->options.flags & LANEWAY_NO_RECONNECT)) {
            healthy = FAIL(channel->queue->why, -ECONNRESET, "the target deleted a queue");
            continue;
        }
        if (status >= NVME_PATH_LOST && status <= NVME_PATH_CHANGING &&
            !(session->options.flags & LANEWAY_NO_RECONNECT)) {
            healthy = FAIL(channel->queue->why, -EREMOTE, "the target no longer has the volume");
            continue;
        }
        if (status)
            note_failure(request, status);
        if (!--request->unfinished) {
            account(session, request);
            channel->request_count--;
            list_append(&session->done, &request->link);
        }
    }
    return healthy;
}
