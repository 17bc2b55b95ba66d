#include "dpdk_app/io/piece.h"

#include <errno.h>

#include "dpdk_app/backend/dirty_map.h"
#include "dpdk_app/io/comparison.h"
#include "dpdk_app/io/fence.h"
#include "dpdk_app/io/gate_check.h"

/* No less, so that a capsule's data is stored in one piece. */
#define MIN_PIECE_BYTES ((size_t)MAX_CAPSULE_DATA_BYTES)
/* Zeroing and discarding on a device go in pieces of this size, each at this cost to the core. */
#define DEVICE_PIECE_BYTES ((size_t)4 * MIB)
#define DEVICE_PIECE_COST_DIVISOR 64
/* Discards go in longer ones while those are quick, as where there is little to discard. */
#define MAX_DISCARD_PIECE_BYTES ((uint64_t)1024 * MIB)
#define QUICK_DISCARD_NS (2 * NS_PER_MS)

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
    case EILSEQ:
        return REFUSE(NVME_COMPARE_FAILURE);
    case EREMOTE:
        return NVME_PATH_INACCESSIBLE;
    case EROFS:
        return REFUSE(NVME_WRITE_PROTECTED);
    case EAGAIN:
    case ENOMEM:
    case EFAULT: /* the host's own memory has gone */
        return NVME_INTERNAL_ERROR;
    default:
        return io->operation == IO_READ ? NVME_UNRECOVERED_READ_ERROR : NVME_WRITE_FAULT;
    }
}

static uint32_t device_piece_bytes(const struct backend_io *io)
{
    return MAX(DEVICE_PIECE_BYTES,
               io->operation == IO_DISCARD ? io->volume->discard_piece_bytes : 0);
}

static void fit_discards(const struct backend_io *io, uint64_t took_ns)
{
    uint64_t bytes = device_piece_bytes(io);
    if (took_ns < QUICK_DISCARD_NS && io->bytes == bytes)
        bytes = MIN(2 * bytes, MAX_DISCARD_PIECE_BYTES);
    for (; took_ns >= 2 * QUICK_DISCARD_NS; took_ns /= 2)
        bytes /= 2;
    io->volume->discard_piece_bytes = bytes;
}

static bool changes_data(const struct request *request)
{
    return request->kind->lock == RANGE_LOCK_WRITE;
}

static void count_in_device(const struct request *request, int change)
{
    unsigned index = request->lane_queue->dispatcher->core->index;
    _Atomic uint64_t *count =
        &request->io.volume->on_core[index].in_device_counts[changes_data(request)];
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + change,
                          memory_order_release);
}

static bool is_held(const struct request *request)
{
    const struct volume *volume = request->io.volume;
    enum gate_state state = volume->gate_state;
    return volume->hold >= (changes_data(request) ? HOLD_WRITES : HOLD_ALL) ||
           (state == GATE_WAITS && !gate_sends_elsewhere(request, state));
}

static void let_go(struct request *request)
{
    const struct volume *volume = request->io.volume;
    struct lane_queue *queue = request->lane_queue;
    if (request->state == REQUEST_NEEDS_DEVICE) {
        device_withdraw(&volume->device->load, &request->in_device);
    } else {
        range_release(&request->claim);
        if (volume->device)
            device_leave(&volume->device->load, &request->in_device);
    }
    queue->in_flight--;
    queue->copy_in_flight &= !volume_is_memory(volume);
    if (volume->device)
        count_in_device(request, -1);
}

void piece_withdraw(struct request *request)
{
    if (request->state == REQUEST_NEEDS_VOLUME)
        request_run_next(request);
    if (request->state != REQUEST_NEEDS_DEVICE && request->state != REQUEST_NEEDS_RANGE)
        return;
    request->in_device.timed = false;
    let_go(request);
    request_run_next(request);
}

static void go_on(struct request *request)
{
    /* A namespace that cannot be flushed must not keep the others from it. */
    bool goes_on = !request->status || request->io.operation == IO_FLUSH;
    if (goes_on && (request->extent_bytes || request_next_extent(request)))
        request_run_next(request);
    else
        request_finish(request);
}

/* For a piece that has no result. With no status, it begins again, and meets the gate anew. */
static void turn_back(struct request *request, uint16_t status)
{
    request->in_device.timed = false;
    let_go(request);
    request->io.operation = request->kind->operation;
    if (!status && (!request->status || request->io.operation == IO_FLUSH)) {
        request_run_next(request);
        return;
    }
    request->status = request->status ?: status;
    go_on(request);
}

static void piece_done(struct backend_io *io, int error)
{
    struct request *request = CONTAINER_OF(io, struct request, io);
    /* A fused Write may have been stored, so whether it is tried again is for its host to say. */
    if (error == -EREMOTE && !(request->is_fused && io->operation == IO_WRITE)) {
        turn_back(request, NVME_SUCCESS);
        return;
    }
    const struct core *core = request->lane_queue->dispatcher->core;
    uint64_t took_ns = core->now_ns - request->in_device.submitted_ns;
    request->device_ns += took_ns;
    struct dirty_map *dirty = io->volume->dirty;
    if (dirty && changes_data(request))
        dirty_map_mark(dirty, io->offset, io->bytes);
    let_go(request);
    if (io->operation == IO_DISCARD && !error) {
        counter_add(&io->volume->on_core[core->index].times.discarded_bytes, io->bytes);
        fit_discards(io, took_ns);
    }
    request->extent_offset += io->bytes;
    request->extent_bytes -= io->bytes;
    if (error) {
        request->status = request->status ?: status_of_error(io, error);
        volume_note_error(io->volume, error);
    }
    go_on(request);
}

static struct iovec next_data(const struct request *request)
{
    return io_data_from(&request->data, request->data_bytes - request->extent_bytes);
}

static void compared(struct backend_io *io, int error)
{
    struct request *request = CONTAINER_OF(io, struct request, io);
    io->done = piece_done;
    if (error == -EILSEQ) {
        turn_back(request, status_of_error(io, error));
    } else if (error || !request->is_fused) {
        piece_done(io, error);
    } else {
        io->buffer = request_data(request);
        io->volume->backend->submit(io, &request->lane_queue->dispatcher->backends);
    }
}

static bool passes_gate(struct request *request)
{
    /* The tenure is read first, so that no verdict is older than it. */
    request->io.tenure = request->io.volume->tenure;
    enum gate_state state = request->io.volume->gate_state;
    uint16_t status = gate_verdict(request, state);
    if (status || state == GATE_WAITS)
        turn_back(request, status);
    return !status && state != GATE_WAITS;
}

/* The request holds its range. */
static void submit(struct request *request)
{
    struct backend_io *io = &request->io;
    struct dispatcher *dispatcher = request->lane_queue->dispatcher;
    request_set_state(request, REQUEST_IN_BACKEND);
    request->in_device.submitted_ns = dispatcher->core->now_ns;
    /* Only now, as a transport may move data that it had lent while the request waited. */
    if (io_moves_data(io))
        io->buffer = next_data(request).iov_base;
    if (io->volume->gate_state != GATE_OPEN && !passes_gate(request))
        return;
    if (request->claim.writing && io->volume->read_only) /* since it was parsed */
        piece_done(io, -EROFS);
    else if (request->claim.writing && !fence_admits(request->queue, io))
        piece_done(io, -ECANCELED);
    else if (request->is_fused || request->kind->compares)
        comparison_start(request, compared);
    else
        io->volume->backend->submit(io, &dispatcher->backends);
}

static void claim_range(struct request *request)
{
    struct backend_io *io = &request->io;
    if (range_claim(&request->claim, &io->volume->lock, io->offset, io->bytes,
                    changes_data(request))) {
        submit(request);
    } else {
        request_set_state(request, REQUEST_NEEDS_RANGE);
        list_append(&request->lane_queue->dispatcher->range_waiters, &request->link);
    }
}

size_t piece_start(struct request *request, size_t budget_bytes)
{
    struct lane_queue *queue = request->lane_queue;
    struct backend_io *io = &request->io;
    if (is_held(request)) {
        request_set_state(request, REQUEST_NEEDS_VOLUME);
        list_append(&queue->dispatcher->held, &request->link);
        return 0;
    }
    struct device *device = io->volume->device;
    bool memory = volume_is_memory(io->volume);
    size_t limit_bytes = memory ? roundup(budget_bytes, MIN_PIECE_BYTES) : device_piece_bytes(io);
    if (request->kind->compares && !memory)
        limit_bytes = MAX_COMPARED_BYTES;
    io->offset = request->extent_offset;
    io->bytes = MIN(request->extent_bytes, limit_bytes);
    io->done = piece_done;
    bool moves_data = io_moves_data(io);
    io->scattered = NULL;
    if (moves_data && request->data.rest_count && io->volume->backend->takes_scattered &&
        !request->kind->compares)
        io->scattered = &request->data;
    else if (moves_data)
        io->bytes = MIN(io->bytes, next_data(request).iov_len);
    size_t cost_bytes = memory || moves_data
                            ? io->bytes
                            : MIN(io->bytes, DEVICE_PIECE_BYTES) / DEVICE_PIECE_COST_DIVISOR;

    queue->in_flight++;
    queue->copy_in_flight |= memory;
    if (device) {
        count_in_device(request, 1);
        /* Where only some writes wait for a sync, those would pass for a queue. */
        bool timed = moves_data && !request->is_fused && !(io->durable && io->volume->write_cache);
        request->in_device = (struct device_command){&queue->device_user, io->bytes,
                                                     io->operation == IO_WRITE, timed};
    }
    if (device && !device_enter(&device->load, &request->in_device))
        request_set_state(request, REQUEST_NEEDS_DEVICE);
    else
        claim_range(request);
    return cost_bytes;
}

bool pieces_poll(struct dispatcher *dispatcher)
{
    bool worked = false;
    if (!list_empty(&dispatcher->held) && dispatcher->hold_generation != hold_generation) {
        dispatcher->hold_generation = hold_generation;
        LIST_EACH (request, &dispatcher->held, struct request, link) {
            if (!is_held(request))
                request_run_next(request);
        }
    }
    LIST_EACH (request, &dispatcher->range_waiters, struct request, link) {
        if (range_is_held(&request->claim)) {
            list_remove(&request->link);
            submit(request);
            worked = true;
        }
    }
    /* This is outside any turn, and a backend may copy what it is given. */
    size_t bytes = 0;
    struct device_command *command;
    while (bytes < SLICE_MAX_BYTES &&
           (command = devices_admit_next(&dispatcher->awaited_devices))) {
        bytes += COMMAND_COST_BYTES + command->bytes;
        claim_range(CONTAINER_OF(command, struct request, in_device));
    }
    return worked || bytes;
}
