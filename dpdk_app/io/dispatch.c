#include "dpdk_app/io/dispatch.h"

#include "dpdk_app/io/fusion.h"
#include "dpdk_app/io/piece.h"
#include "dpdk_app/io/queue.h"

#define PREFETCH_REQUESTS 16

static void enqueue(struct request *request, enum request_state state, struct list *list)
{
    request_set_state(request, state);
    list_append(list, &request->link);
    entity_wake(&request->lane_queue->entity);
}

void request_complete(struct request *request, uint16_t status)
{
    struct lane_queue *queue = request->lane_queue;
    if (request->is_fused)
        status = fusion_part(request, status);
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

static void buffer_taken(struct request *request)
{
    struct lane_queue *queue = request->lane_queue;
    if (request->status) {
        request_complete(request, request->status);
    } else if (request->kind->direction == NVME_DATA_TO_CONTROLLER) {
        queue->solicited_bytes += request->lease.pool ? request->data_bytes : 0;
        enqueue(request, REQUEST_NEEDS_R2T, &queue->replies);
    } else {
        enqueue(request, REQUEST_RUNNABLE, &queue->runnable);
    }
}

void lane_queue_offer_buffers(struct lane_queue *queue)
{
    if (list_empty(&queue->needing_buffers) || queue->owner->closing)
        return;
    queue->buffers_due = true;
    entity_wake(&queue->entity);
}

unsigned lane_queue_withdraw(struct lane_queue *queue)
{
    list_remove(&queue->throttle_link);
    entity_withdraw(&queue->entity);
    return queue->in_flight;
}

void request_admit(struct request *request)
{
    const struct lane_queue *queue = request->lane_queue;
    request->arrived_ns = queue->dispatcher->core->now_ns;
    request->unread_ns = queue->dispatcher->scheduler.meter.wait_ns;
    if (queue->tenant && (budget_is_capped(&queue->tenant->budget) ||
                          (request->io.volume && request->io.volume->is_capped)))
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
    } else if (request->kind->lock == RANGE_LOCK_READ && !request->kind->compares &&
               request->io.volume && volume_is_memory(request->io.volume)) {
        enqueue(request, REQUEST_SENDING, &queue->sending);
    } else if (request->data_bytes <= MAX_CAPSULE_DATA_BYTES) {
        request_set_data(request, request->slot);
        buffer_taken(request);
    } else {
        enqueue(request, REQUEST_NEEDS_BUFFER, &queue->needing_buffers);
        buffers_await(request);
    }
}

void request_data_arrived(struct request *request)
{
    struct lane_queue *queue = request->lane_queue;
    queue->solicited_bytes -= request->lease.pool ? request->data_bytes : 0;
    lane_queue_offer_buffers(queue);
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
        if (dispatcher->borrowed_count == MAX_BORROWED_RANGES)
            return (struct iovec){0};
        struct range_claim *claim = &dispatcher->borrowed[dispatcher->borrowed_count];
        if (!range_claim(claim, &volume->lock, offset, most_bytes, false)) {
            range_release(claim);
            return (struct iovec){0};
        }
        dispatcher->borrowed_count++;
    }
    return (struct iovec){(void *)volume->backend->locate(volume, offset), most_bytes};
}

void dispatcher_return_borrowed(struct dispatcher *dispatcher)
{
    while (dispatcher->borrowed_count)
        range_release(&dispatcher->borrowed[--dispatcher->borrowed_count]);
}

/* ---- Errands ---- */

void request_begin_errand(struct request *request)
{
    request_set_state(request, REQUEST_IN_BACKEND);
    request->lane_queue->in_flight++;
    request->io.origin = &request->lane_queue->dispatcher->backends;
}

static void come_back(struct backend_io *io, int status)
{
    struct request *request = CONTAINER_OF(io, struct request, io);
    request->lane_queue->in_flight--;
    request_complete(request, (uint16_t)status);
}

void request_end_errand(struct request *request, uint16_t status)
{
    backend_return(&request->io, come_back, status);
}

/* ---- Backend I/O ---- */

void request_run_next(struct request *request)
{
    request_set_state(request, REQUEST_RUNNABLE);
    list_prepend(&request->lane_queue->runnable, &request->link);
    entity_wake(&request->lane_queue->entity);
}

void request_finish(struct request *request)
{
    if (request->kind->finish)
        request->kind->finish(request);
    request_complete(request, request->status);
}

bool request_next_extent(struct request *request)
{
    return request->kind->next_extent && request->kind->next_extent(request);
}

static bool can_start(const struct lane_queue *queue)
{
    const struct request *request = LIST_FRONT(&queue->runnable, struct request, link);
    /* Copies that wait for a range run outside any slice, so a queue gets one. */
    return request &&
           !(queue->copy_in_flight && request->io.volume && volume_is_memory(request->io.volume));
}

bool lane_queue_can_run(const struct lane_queue *queue)
{
    return queue->buffers_due || can_start(queue);
}

static void execute(struct request *request)
{
    int outcome = request->status ?: request->kind->execute(request);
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
    if ((!request->status || request->io.operation == IO_FLUSH) && request_next_extent(request))
        list_prepend(&request->lane_queue->runnable, &request->link);
    else
        request_finish(request);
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
    if (queue->buffers_due)
        buffers_take(queue, buffer_taken);
    while (cost_bytes < budget_bytes && can_start(queue)) {
        struct request *request = CONTAINER_OF(queue->runnable.next, struct request, link);
        if (request->in_region && !request->prefetched)
            prefetch_batch(queue);
        list_remove(&request->link);
        if (request->kind->execute) {
            execute(request);
            cost_bytes += COMMAND_COST_BYTES;
        } else if (request->io.volume &&
                   (request->extent_bytes || request->io.operation == IO_FLUSH)) {
            bool starts = !request->is_fused || fusion_meet(request);
            size_t piece_bytes = starts ? piece_start(request, budget_bytes - cost_bytes) : 0;
            cost_bytes += MAX(COMMAND_COST_BYTES, piece_bytes);
        } else {
            find_extent(request);
            cost_bytes += COMMAND_COST_BYTES;
        }
    }
    return cost_bytes;
}
