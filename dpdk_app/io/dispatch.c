#include "dpdk_app/io/dispatch.h"

#include "dpdk_app/runtime/core.h"
#include "dpdk_app/nvme/controller.h"
#include "dpdk_app/nvme/io_command.h"
#include "dpdk_app/sched/device_depth.h"

/* Half a pool, so that a queue whose host stops sending data cannot stall its tenant's others. */
#define MAX_SOLICITED_BYTES (POOL_BYTES / 2)
/* No less, so that a capsule's data is stored in one piece. */
#define MIN_PIECE_BYTES ((size_t)MAX_CAPSULE_DATA_BYTES)
#define PREFETCH_REQUESTS 16
/* Zeroing and discarding on a device go in pieces of this size, each at this cost to the core. */
#define DEVICE_PIECE_BYTES ((size_t)4 * MIB)
#define DEVICE_PIECE_COST_DIVISOR 64

void dispatcher_init(struct dispatcher *dispatcher, struct core *core)
{
    dispatcher->core_index = core->index;
    list_init(&dispatcher->range_waiters);
    list_init(&dispatcher->throttled);
    backend_core_init(&dispatcher->backends, core);
}

void dispatcher_destroy(struct dispatcher *dispatcher)
{
    uring_destroy(&dispatcher->backends.uring);
}

void dispatcher_flush(struct dispatcher *dispatcher)
{
    uring_flush(&dispatcher->backends.uring);
}

bool dispatcher_doze(struct dispatcher *dispatcher, bool dozing)
{
    return backend_core_doze(&dispatcher->backends, dozing) ||
           !list_empty(&dispatcher->range_waiters) || !list_empty(&dispatcher->throttled);
}

void lane_queue_init(struct lane_queue *queue, enum lane lane)
{
    queue->lane = lane;
    list_init(&queue->throttled);
    list_init(&queue->needing_buffers);
    list_init(&queue->runnable);
    list_init(&queue->replies);
    list_init(&queue->sending);
}

void lane_queue_settle(struct lane_queue *queue, struct dispatcher *dispatcher,
                       struct scheduler *scheduler, struct tenant *tenant)
{
    struct tenant_on_core *here = tenant ? &tenant->on_core[dispatcher->core_index] : NULL;
    queue->dispatcher = dispatcher;
    queue->flow.share = &scheduler->shares[tenant ? tenant->number : 0][queue->lane];
    queue->pool = here ? &here->pools[queue->lane] : NULL;
    queue->tenant = tenant;
    queue->flow.share->account.times = here ? &here->times[queue->lane] : NULL;
    if (tenant)
        queue->flow.share->standing = &tenant->standing;
    scheduler->has_peers = tenant && core_count > 2;
}

static void enqueue(struct request *request, enum request_state state, struct list *list)
{
    request->state = state;
    list_append(list, &request->link);
    flow_wake(&request->lane_queue->flow);
}

void request_complete(struct request *request, uint16_t status)
{
    struct lane_queue *queue = request->lane_queue;
    request->status = status;
    if (!status && request->data_bytes && !request->in_region &&
        nvme_data_direction(&request->command) == NVME_DATA_TO_HOST) {
        enqueue(request, REQUEST_SENDING, &queue->sending);
        return;
    }
    request_release_buffer(request);
    enqueue(request, REQUEST_REPLYING, &queue->replies);
}

static void count(const struct request *request, struct io_counters *counters)
{
    uint8_t opcode = request->command.opcode;
    if (request->status) {
        io_count(counters, COUNT_ERRORS, 1);
        io_count(counters, COUNT_MEDIA_ERRORS,
                 request->status == NVME_WRITE_FAULT ||
                     request->status == NVME_UNRECOVERED_READ_ERROR);
    } else if (opcode == NVME_IO_READ) {
        io_count(counters, COUNT_READS, 1);
        io_count(counters, COUNT_READ_BYTES, request->data_bytes);
    } else if (opcode == NVME_IO_WRITE) {
        io_count(counters, COUNT_WRITES, 1);
        io_count(counters, COUNT_WRITTEN_BYTES, request->data_bytes);
    } else {
        io_count(counters, COUNT_OTHERS, 1);
    }
}

static void time_on_volume(const struct request *request, const struct dispatcher *dispatcher)
{
    enum io_operation operation = request->io.operation;
    unsigned kind = operation == IO_READ    ? TIMED_READ
                    : operation == IO_WRITE ? TIMED_WRITE
                                            : TIMED_DISCARD;
    if (!request->status && operation != IO_FLUSH && operation != IO_ZERO)
        io_time(&request->io.volume->times[dispatcher->core_index].of[kind],
                dispatcher->now_ns - request->arrived_ns);
}

static void count_latency(const struct request *request)
{
    const struct dispatcher *dispatcher = request->lane_queue->dispatcher;
    struct lane_times *times = request->lane_queue->flow.share->account.times;
    uint64_t latency_ns = dispatcher->now_ns - request->arrived_ns + request->unread_ns;
    latency_record(&times->latency, latency_ns);
    counter_add(&times->device_ns, request->device_ns);
    if (request->io.volume)
        latency_record(&request->io.volume->latency[dispatcher->core_index], latency_ns);
}

void request_count(const struct request *request)
{
    const struct lane_queue *queue = request->lane_queue;
    if (!queue->tenant)
        return;
    count(request, &queue->tenant->on_core[queue->dispatcher->core_index].counters);
    if (request->arrived_ns) {
        struct command_times *times = &request->queue->times;
        counter_add(&times->count, 1);
        counter_add(&times->device_ns, request->device_ns);
        counter_add(&times->queue_ns,
                    queue->dispatcher->now_ns - request->arrived_ns - request->device_ns);
        count_latency(request);
    }
    if (request->io.volume) {
        count(request, &request->io.volume->counters[queue->dispatcher->core_index]);
        time_on_volume(request, queue->dispatcher);
    }
}

/* ---- Buffers ---- */

static void wake_pool_waiter(struct buffer_pool *pool)
{
    struct lane_queue *first = LIST_FRONT(&pool->waiters, struct lane_queue, pool_link);
    if (first)
        flow_wake(&first->flow);
}

void request_release_buffer(struct request *request)
{
    if (!request->pooled)
        return;
    request->pooled = false;
    buffer_pool_give(request->lane_queue->pool, request->data, request->data_bytes);
    wake_pool_waiter(request->lane_queue->pool);
}

static void buffer_granted(struct request *request)
{
    struct lane_queue *queue = request->lane_queue;
    if (nvme_data_direction(&request->command) == NVME_DATA_TO_CONTROLLER) {
        queue->solicited_bytes += request->pooled ? request->data_bytes : 0;
        enqueue(request, REQUEST_NEEDS_R2T, &queue->replies);
    } else {
        enqueue(request, REQUEST_RUNNABLE, &queue->runnable);
    }
}

/* Queues take turns at their pool, so small requests cannot starve a large one. */
bool lane_queue_can_grant(const struct lane_queue *queue)
{
    const struct request *request = LIST_FRONT(&queue->needing_buffers, struct request, link);
    if (!request || queue->solicited_bytes >= MAX_SOLICITED_BYTES)
        return false;
    return !list_linked(&queue->pool_link) ||
           (queue->pool->waiters.next == &queue->pool_link &&
            buffer_pool_has_room(queue->pool, request->data_bytes));
}

static void grant_buffers(struct lane_queue *queue)
{
    struct buffer_pool *pool = queue->pool;
    while (lane_queue_can_grant(queue)) {
        if (!list_linked(&queue->pool_link)) {
            list_append(&pool->waiters, &queue->pool_link);
            continue;
        }
        list_remove(&queue->pool_link);
        wake_pool_waiter(pool);
        struct request *request = CONTAINER_OF(queue->needing_buffers.next, struct request, link);
        request->data = buffer_pool_take(pool, request->data_bytes);
        request->pooled = true;
        buffer_granted(request);
    }
}

unsigned lane_queue_withdraw(struct lane_queue *queue)
{
    device_stop_waiting(queue);
    list_remove(&queue->throttle_link);
    flow_withdraw(&queue->flow);
    if (list_linked(&queue->pool_link)) {
        list_remove(&queue->pool_link);
        wake_pool_waiter(queue->pool);
    }
    return queue->in_flight;
}

void request_admit(struct request *request)
{
    const struct lane_queue *queue = request->lane_queue;
    request->arrived_ns = queue->dispatcher->now_ns;
    request->unread_ns = cores[queue->dispatcher->core_index]->scheduler.meter.wait_ns;
    if (queue->tenant && budget_is_capped(&queue->tenant->budget))
        throttle_admit(request);
    else
        request_proceed(request);
}

void request_proceed(struct request *request)
{
    struct lane_queue *queue = request->lane_queue;
    if (request->needs_r2t) {
        buffer_granted(request);
    } else if (request->data || !request->data_bytes) {
        enqueue(request, REQUEST_RUNNABLE, &queue->runnable);
    } else if (!request->handler && request->io.operation == IO_READ &&
               volume_is_memory(request->io.volume)) {
        enqueue(request, REQUEST_SENDING, &queue->sending);
    } else if (request->data_bytes <= MAX_CAPSULE_DATA_BYTES) {
        request->data = request->slot;
        buffer_granted(request);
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

const uint8_t *request_borrow_data(struct request *request, uint32_t bytes)
{
    if (request->data)
        return request->data + request->moved_bytes;
    struct volume *volume = request->io.volume;
    uint64_t offset = request->extent_offset + request->moved_bytes;
    if (volume->lock.needed) {
        struct dispatcher *dispatcher = request->lane_queue->dispatcher;
        struct range_claim claim = range_claim(&volume->lock, offset, bytes, false);
        if (dispatcher->borrowed_count == MAX_BORROWED_RANGES || !range_try_read(&claim))
            return NULL;
        dispatcher->borrowed[dispatcher->borrowed_count++] = claim;
    }
    return volume->backend->locate(volume, offset);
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
    if (request->after_io)
        request->after_io(request);
    request_complete(request, request->status);
}

static void piece_done(struct backend_io *io, int error)
{
    struct request *request = CONTAINER_OF(io, struct request, io);
    struct lane_queue *queue = request->lane_queue;
    range_release(&request->claim);
    if (io->volume->device) {
        request->device_ns += queue->dispatcher->now_ns - request->submitted_ns;
        device_leave(io->volume->device, request);
    }
    if (io->operation == IO_DISCARD && !error)
        counter_add(&io->volume->times[queue->dispatcher->core_index].discarded_bytes, io->bytes);
    queue->in_flight--;
    queue->copy_in_flight &= !volume_is_memory(io->volume);
    request->extent_offset += io->bytes;
    request->extent_bytes -= io->bytes;
    if (error && !request->status)
        request->status = io_command_status(io, error);
    /* A namespace that cannot be flushed must not keep the others from it. */
    bool goes_on = !error || io->operation == IO_FLUSH;
    if (goes_on && (request->extent_bytes || io_command_next_extent(request))) {
        request->state = REQUEST_RUNNABLE;
        list_prepend(&queue->runnable, &request->link);
        flow_wake(&queue->flow);
    } else {
        finish_io(request, request->status);
    }
}

/* The request holds its range. */
static void submit_piece(struct request *request)
{
    struct backend_io *io = &request->io;
    struct dispatcher *dispatcher = request->lane_queue->dispatcher;
    request->state = REQUEST_IN_BACKEND;
    request->submitted_ns = dispatcher->now_ns;
    if (request->claim.writing && !queue_may_write(request->queue, &request->claim)) {
        piece_done(io, -ECANCELED);
        return;
    }
    if (io->operation == IO_READ || io->operation == IO_WRITE)
        io->buffer = request->data + (request->data_bytes - request->extent_bytes);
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
    size_t cost_bytes = memory || moves_data ? io->bytes : io->bytes / DEVICE_PIECE_COST_DIVISOR;

    queue->in_flight++;
    queue->copy_in_flight |= memory;
    if (io->volume->device)
        device_enter(io->volume->device, request);
    request->claim = range_claim(&io->volume->lock, io->offset, io->bytes,
                                 io->operation != IO_READ && io->operation != IO_FLUSH);
    if (range_acquire(&request->claim)) {
        submit_piece(request);
    } else {
        request->state = REQUEST_NEEDS_RANGE;
        list_append(&dispatcher->range_waiters, &request->link);
    }
    return cost_bytes;
}

bool dispatcher_poll(struct dispatcher *dispatcher)
{
    dispatcher->backends.now_ns = dispatcher->now_ns;
    bool worked = backend_core_poll(&dispatcher->backends);
    worked |= throttle_poll(dispatcher);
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
static struct device *full_device(const struct request *request)
{
    struct device *device =
        request->handler || !request->io.volume ? NULL : request->io.volume->device;
    return device && !device_admits(device, request->lane_queue) ? device : NULL;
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
    return !queue->awaited_device || queue->awaited_device != full_device(request);
}

static void run_handler(struct request *request)
{
    int outcome = request->handler(request);
    if (outcome == HANDLER_CONTINUES) {
        request->handler = NULL;
        enqueue(request, REQUEST_RUNNABLE, &request->lane_queue->runnable);
    } else if (outcome != HANDLER_WAITS) {
        request_complete(request, (uint16_t)outcome);
    }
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
        if (count == PREFETCH_REQUESTS || !request->in_region || !volume_is_memory(volume))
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
    grant_buffers(queue);
    while (cost_bytes < budget_bytes && lane_queue_can_run(queue)) {
        struct request *request = CONTAINER_OF(queue->runnable.next, struct request, link);
        struct device *full = full_device(request);
        if (full) {
            device_await(full, queue);
            continue;
        }
        if (request->in_region && !request->prefetched)
            prefetch_batch(queue);
        list_remove(&request->link);
        if (request->handler) {
            run_handler(request);
            cost_bytes += COMMAND_COST_BYTES;
        } else if (request->io.volume &&
                   (request->extent_bytes || request->io.operation == IO_FLUSH)) {
            cost_bytes += MAX(COMMAND_COST_BYTES, start_piece(request, budget_bytes - cost_bytes));
        } else {
            /* A command whose extents are a list has not begun yet. */
            uint16_t status = io_command_check_extents(request);
            if (!status && io_command_next_extent(request))
                list_prepend(&queue->runnable, &request->link);
            else
                finish_io(request, status);
            cost_bytes += COMMAND_COST_BYTES;
        }
        device_stop_waiting(queue);
    }
    return cost_bytes;
}
