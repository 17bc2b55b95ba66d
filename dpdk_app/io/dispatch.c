#include "dpdk_app/io/dispatch.h"

#include <errno.h>

#include "dpdk_app/io/fence.h"

/* Half a pool, so that a queue whose host stops sending data cannot stall its tenant's others. */
#define MAX_SOLICITED_BYTES (POOL_BYTES / 2)
/* No less, so that a capsule's data is stored in one piece. */
#define MIN_PIECE_BYTES ((size_t)MAX_CAPSULE_DATA_BYTES)
#define PREFETCH_REQUESTS 16
/* Zeroing and discarding on a device go in pieces of this size, each at this cost to the core. */
#define DEVICE_PIECE_BYTES ((size_t)4 * MIB)
#define DEVICE_PIECE_COST_DIVISOR 64

static void enqueue(struct request *request, enum request_state state, struct list *list)
{
    request_set_state(request, state);
    list_append(list, &request->link);
    entity_wake(&request->lane_queue->entity);
}

void request_complete(struct request *request, uint16_t status)
{
    struct lane_queue *queue = request->lane_queue;
    request->status = status;
    if (!status && request->data_bytes && !request->in_region &&
        request->kind->direction == NVME_DATA_TO_HOST) {
        enqueue(request, REQUEST_SENDING, &queue->sending);
        return;
    }
    request_release_buffer(request);
    enqueue(request, REQUEST_REPLYING, &queue->replies);
}

/* ---- Buffers ---- */

static void wake_pool_waiter(struct buffer_pool *pool)
{
    struct lane_queue *first = LIST_FRONT(&pool->waiters, struct lane_queue, pool_link);
    if (first)
        entity_wake(&first->entity);
}

void request_release_buffer(struct request *request)
{
    if (!request->pooled)
        return;
    request->pooled = false;
    buffer_pool_give_back(request->lane_queue->pool, &request->data);
    wake_pool_waiter(request->lane_queue->pool);
}

static void buffer_taken(struct request *request)
{
    struct lane_queue *queue = request->lane_queue;
    if (request->status) {
        request_complete(request, request->status);
    } else if (request->kind->direction == NVME_DATA_TO_CONTROLLER) {
        queue->solicited_bytes += request->pooled ? request->data_bytes : 0;
        enqueue(request, REQUEST_NEEDS_R2T, &queue->replies);
    } else {
        enqueue(request, REQUEST_RUNNABLE, &queue->runnable);
    }
}

/* Queues take turns at their pool, so small requests cannot starve a large one. */
bool lane_queue_can_take_buffer(const struct lane_queue *queue)
{
    const struct request *request = LIST_FRONT(&queue->needing_buffers, struct request, link);
    if (!request || queue->solicited_bytes >= MAX_SOLICITED_BYTES)
        return false;
    return !list_linked(&queue->pool_link) ||
           (queue->pool->waiters.next == &queue->pool_link &&
            buffer_pool_can_give(queue->pool, request->data_bytes,
                                 request->kind->lock != RANGE_LOCK_READ));
}

static void take_buffers(struct lane_queue *queue)
{
    struct buffer_pool *pool = queue->pool;
    while (lane_queue_can_take_buffer(queue)) {
        if (!list_linked(&queue->pool_link)) {
            list_append(&pool->waiters, &queue->pool_link);
            continue;
        }
        list_remove(&queue->pool_link);
        wake_pool_waiter(pool);
        struct request *request = CONTAINER_OF(queue->needing_buffers.next, struct request, link);
        request->data = buffer_pool_take(pool, request->data_bytes, (struct iovec *)request->slot);
        request->pooled = true;
        buffer_taken(request);
    }
}

unsigned lane_queue_withdraw(struct lane_queue *queue)
{
    device_stop_waiting(&queue->device_user);
    list_remove(&queue->throttle_link);
    entity_withdraw(&queue->entity);
    if (list_linked(&queue->pool_link)) {
        list_remove(&queue->pool_link);
        wake_pool_waiter(queue->pool);
    }
    return queue->in_flight;
}

void request_admit(struct request *request)
{
    const struct lane_queue *queue = request->lane_queue;
    request->arrived_ns = queue->dispatcher->core->now_ns;
    request->unread_ns = queue->dispatcher->scheduler.meter.wait_ns;
    if (queue->tenant && budget_is_capped(&queue->tenant->budget))
        throttle_admit(request);
    else
        request_proceed(request);
}

void request_proceed(struct request *request)
{
    struct lane_queue *queue = request->lane_queue;
    if (request->status) {
        request_complete(request, request->status);
    } else if (request->needs_r2t) {
        buffer_taken(request);
    } else if (request_data(request) || !request->data_bytes) {
        enqueue(request, REQUEST_RUNNABLE, &queue->runnable);
    } else if (request->kind->lock == RANGE_LOCK_READ && volume_is_memory(request->io.volume)) {
        enqueue(request, REQUEST_SENDING, &queue->sending);
    } else if (request->data_bytes <= MAX_CAPSULE_DATA_BYTES) {
        request_set_data(request, request->slot);
        buffer_taken(request);
    } else {
        enqueue(request, REQUEST_NEEDS_BUFFER, &queue->needing_buffers);
    }
}

void request_data_arrived(struct request *request)
{
    struct lane_queue *queue = request->lane_queue;
    queue->solicited_bytes -= request->pooled ? request->data_bytes : 0;
    if (request->status)
        request_complete(request, request->status);
    else
        enqueue(request, REQUEST_RUNNABLE, &queue->runnable);
}

struct iovec request_borrow_data(struct request *request, uint32_t most_bytes)
{
    if (request_data(request)) {
        struct iovec piece = io_data_from(&request->data, request->moved_bytes);
        return (struct iovec){piece.iov_base, MIN(piece.iov_len, most_bytes)};
    }
    struct volume *volume = request->io.volume;
    uint64_t offset = request->extent_offset + request->moved_bytes;
    if (volume->lock.needed) {
        struct dispatcher *dispatcher = request->lane_queue->dispatcher;
        struct range_claim claim = range_claim(&volume->lock, offset, most_bytes, false);
        if (dispatcher->borrowed_count == MAX_BORROWED_RANGES || !range_try_read(&claim))
            return (struct iovec){0};
        dispatcher->borrowed[dispatcher->borrowed_count++] = claim;
    }
    return (struct iovec){(void *)volume->backend->locate(volume, offset), most_bytes};
}

void dispatcher_return_borrowed(struct dispatcher *dispatcher)
{
    while (dispatcher->borrowed_count)
        range_release(&dispatcher->borrowed[--dispatcher->borrowed_count]);
}

/* ---- Backend I/O ---- */

static void finish_io(struct request *request, uint16_t status)
{
    request->status = status;
    if (request->kind->finish)
        request->kind->finish(request);
    request_complete(request, request->status);
}

static uint16_t status_of_error(const struct backend_io *io, int error)
{
    switch (-error) {
    case ECANCELED:
        return NVME_ABORTED_QUEUE_DELETED;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return REFUSE(NVME_CAPACITY_EXCEEDED);
    case ESTALE:
        return NVME_NAMESPACE_NOT_READY;
    case EROFS:
        return REFUSE(NVME_WRITE_PROTECTED);
    case EAGAIN:
    case ENOMEM:
        return NVME_INTERNAL_ERROR;
    default:
        return io->operation == IO_READ ? NVME_UNRECOVERED_READ_ERROR : NVME_WRITE_FAULT;
    }
}

static bool next_extent(struct request *request)
{
    return request->kind->next_extent && request->kind->next_extent(request);
}

static void piece_done(struct backend_io *io, int error)
{
    struct request *request = CONTAINER_OF(io, struct request, io);
    struct lane_queue *queue = request->lane_queue;
    range_release(&request->claim);
    if (io->volume->device) {
        request->device_ns += queue->dispatcher->core->now_ns - request->in_device.submitted_ns;
        device_leave(&io->volume->device->load, &queue->device_user, &request->in_device);
    }
    if (io->operation == IO_DISCARD && !error)
        counter_add(&io->volume->times[queue->dispatcher->core->index].discarded_bytes, io->bytes);
    queue->in_flight--;
    queue->copy_in_flight &= !volume_is_memory(io->volume);
    request->extent_offset += io->bytes;
    request->extent_bytes -= io->bytes;
    if (error) {
        request->status = request->status ?: status_of_error(io, error);
        volume_note_error(io->volume, error);
    }
    /* A namespace that cannot be flushed must not keep the others from it. */
    bool goes_on = !error || io->operation == IO_FLUSH;
    if (goes_on && (request->extent_bytes || next_extent(request))) {
        request_set_state(request, REQUEST_RUNNABLE);
        list_prepend(&queue->runnable, &request->link);
        entity_wake(&queue->entity);
    } else {
        finish_io(request, request->status);
    }
}

static struct iovec next_data(const struct request *request)
{
    return io_data_from(&request->data, request->data_bytes - request->extent_bytes);
}

/* The request holds its range. */
static void submit_piece(struct request *request)
{
    struct backend_io *io = &request->io;
    struct dispatcher *dispatcher = request->lane_queue->dispatcher;
    request_set_state(request, REQUEST_IN_BACKEND);
    request->in_device.submitted_ns = dispatcher->core->now_ns;
    /* Only now, as a transport may move data that it had lent while the request waited. */
    if (io->operation == IO_READ || io->operation == IO_WRITE)
        io->buffer = next_data(request).iov_base;
    bool was_evicted = request->status && io->operation != IO_FLUSH;
    if (request->claim.writing && io->volume->read_only) /* since it was parsed */
        piece_done(io, -EROFS);
    else if (was_evicted ||
             (request->claim.writing && !fence_admits(request->queue, &request->claim)))
        piece_done(io, -ECANCELED);
    else
        io->volume->backend->submit(io, &dispatcher->backends);
}

static size_t start_piece(struct request *request, size_t budget_bytes)
{
    struct lane_queue *queue = request->lane_queue;
    struct dispatcher *dispatcher = queue->dispatcher;
    struct backend_io *io = &request->io;
    bool memory = volume_is_memory(io->volume);
    size_t limit_bytes = memory ? roundup(budget_bytes, MIN_PIECE_BYTES) : DEVICE_PIECE_BYTES;
    io->offset = request->extent_offset;
    io->bytes = MIN(request->extent_bytes, limit_bytes);
    io->done = piece_done;
    bool moves_data = io->operation == IO_READ || io->operation == IO_WRITE;
    if (moves_data)
        io->bytes = MIN(io->bytes, next_data(request).iov_len);
    size_t cost_bytes = memory || moves_data ? io->bytes : io->bytes / DEVICE_PIECE_COST_DIVISOR;

    queue->in_flight++;
    queue->copy_in_flight |= memory;
    if (io->volume->device) {
        /* Where only some writes wait for a sync, those would pass for a queue. */
        bool timed = moves_data && !(io->durable && io->volume->write_cache);
        request->in_device = (struct device_command){io->bytes, io->operation == IO_WRITE, timed};
        device_enter(&io->volume->device->load, &queue->device_user, &request->in_device);
    }
    request->claim = range_claim(&io->volume->lock, io->offset, io->bytes,
                                 request->kind->lock == RANGE_LOCK_WRITE);
    if (range_acquire(&request->claim)) {
        submit_piece(request);
    } else {
        request_set_state(request, REQUEST_NEEDS_RANGE);
        list_append(&dispatcher->range_waiters, &request->link);
    }
    return cost_bytes;
}

bool dispatcher_poll_ranges(struct dispatcher *dispatcher)
{
    bool worked = false;
    LIST_EACH (request, &dispatcher->range_waiters, struct request, link) {
        if (range_acquire(&request->claim)) {
            list_remove(&request->link);
            submit_piece(request);
            worked = true;
        }
    }
    return worked;
}

/* The device that keeps the next request waiting, if any. */
static struct device_load *full_device(const struct request *request)
{
    struct device *device = request->io.volume ? request->io.volume->device : NULL;
    return device && !device_admits(&device->load, &request->lane_queue->device_user)
               ? &device->load
               : NULL;
}

/* Taking its place among a device's waiters is work too. */
bool lane_queue_can_run(const struct lane_queue *queue)
{
    const struct request *request = LIST_FRONT(&queue->runnable, struct request, link);
    if (!request)
        return false;
    /* Copies that wait for a range run outside any slice, so a queue gets one. */
    if (queue->copy_in_flight && request->io.volume && volume_is_memory(request->io.volume))
        return false;
    return !queue->device_user.awaited || queue->device_user.awaited != full_device(request);
}

static void execute(struct request *request)
{
    int outcome = request->kind->execute(request);
    if (outcome == EXECUTION_CONTINUES)
        enqueue(request, REQUEST_RUNNABLE, &request->lane_queue->runnable);
    else if (outcome != EXECUTION_WAITS)
        request_complete(request, (uint16_t)outcome);
}

/* For a command whose extents are a list, and for one that has lost its volume. */
static void find_extent(struct request *request)
{
    if (!request->status && request->kind->check_extents)
        request->status = request->kind->check_extents(request);
    if ((!request->status || request->io.operation == IO_FLUSH) && next_extent(request))
        list_prepend(&request->lane_queue->runnable, &request->link);
    else
        finish_io(request, request->status);
}

/*
 * A copy begins with a miss in the TLB and one in the cache. Those of a batch overlap only if they
 * are asked for back to back.
 */
static void prefetch_batch(struct lane_queue *queue)
{
    const uint8_t *blocks[PREFETCH_REQUESTS];
    unsigned count = 0;
    LIST_EACH (request, &queue->runnable, struct request, link) {
        const struct volume *volume = request->io.volume;
        if (count == PREFETCH_REQUESTS || !request->in_region || !volume ||
            !volume_is_memory(volume))
            break;
        request->prefetched = true;
        blocks[count] = volume->backend->locate(volume, request->extent_offset);
        if (count)
            CONTAINER_OF(request->link.previous, struct request, link)->io.next_source =
                blocks[count];
        count++;
    }
    for (unsigned i = 0; i < count; i++)
        __builtin_prefetch(blocks[i], 0, 2);
}

size_t lane_queue_run(struct lane_queue *queue, size_t budget_bytes)
{
    size_t cost_bytes = 0;
    take_buffers(queue);
    while (cost_bytes < budget_bytes && lane_queue_can_run(queue)) {
        struct request *request = CONTAINER_OF(queue->runnable.next, struct request, link);
        struct device_load *full = full_device(request);
        if (full) {
            device_await(full, &queue->device_user);
            continue;
        }
        if (request->in_region && !request->prefetched)
            prefetch_batch(queue);
        list_remove(&request->link);
        if (request->kind->execute) {
            execute(request);
            cost_bytes += COMMAND_COST_BYTES;
        } else if (request->io.volume &&
                   (request->extent_bytes || request->io.operation == IO_FLUSH)) {
            cost_bytes += MAX(COMMAND_COST_BYTES, start_piece(request, budget_bytes - cost_bytes));
        } else {
            find_extent(request);
            cost_bytes += COMMAND_COST_BYTES;
        }
        device_stop_waiting(&queue->device_user);
    }
    return cost_bytes;
}
