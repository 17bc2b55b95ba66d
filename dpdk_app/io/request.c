#include "dpdk_app/io/request.h"

#include "dpdk_app/io/queue.h"

#define TO(state) (1U << REQUEST_##state)
#define PROCEEDING (TO(NEEDS_BUFFER) | TO(NEEDS_R2T) | TO(RUNNABLE) | COMPLETING)
#define COMPLETING (TO(SENDING) | TO(REPLYING))

const uint32_t request_next_states[REQUEST_STATE_COUNT] = {
    [REQUEST_FREE] = TO(ARRIVING),
    [REQUEST_ARRIVING] = TO(NEEDS_TAG) | TO(NEEDS_BUDGET) | PROCEEDING,
    [REQUEST_NEEDS_TAG] = TO(NEEDS_BUDGET) | PROCEEDING,
    [REQUEST_NEEDS_BUDGET] = TO(NEEDS_BUDGET) | PROCEEDING,
    [REQUEST_NEEDS_BUFFER] = TO(NEEDS_R2T) | TO(RUNNABLE) | TO(REPLYING),
    [REQUEST_NEEDS_R2T] = TO(NEEDS_DATA),
    [REQUEST_NEEDS_DATA] = TO(RUNNABLE) | TO(REPLYING),
    [REQUEST_RUNNABLE] = TO(RUNNABLE) | TO(NEEDS_PARTNER) | TO(NEEDS_VOLUME) | TO(NEEDS_DEVICE) |
                         TO(NEEDS_RANGE) | TO(IN_BACKEND) | TO(NEEDS_EVENT) | TO(NEEDS_HANDSHAKE) |
                         COMPLETING,
    [REQUEST_NEEDS_PARTNER] = TO(RUNNABLE) | TO(REPLYING),
    [REQUEST_NEEDS_VOLUME] = TO(RUNNABLE),
    [REQUEST_NEEDS_DEVICE] = TO(RUNNABLE) | TO(NEEDS_RANGE) | TO(IN_BACKEND),
    [REQUEST_NEEDS_RANGE] = TO(RUNNABLE) | TO(IN_BACKEND),
    [REQUEST_IN_BACKEND] = TO(RUNNABLE) | COMPLETING,
    [REQUEST_NEEDS_EVENT] = TO(REPLYING) | TO(FREE),
    [REQUEST_NEEDS_HANDSHAKE] = TO(REPLYING),
    [REQUEST_SENDING] = TO(REPLYING) | TO(FREE),
    [REQUEST_REPLYING] = TO(FREE),
};

/* Hosts meet these in their ordinary work, so they are no cause for an alarm. */
static bool is_an_answer(uint16_t status)
{
    status &= NVME_STATUS_MASK;
    return status == NVME_COMPARE_FAILURE || status == NVME_ABORTED_FAILED_FUSED ||
           status == NVME_PATH_INACCESSIBLE;
}

static void count(const struct request *request, struct io_counters *counters)
{
    uint8_t opcode = request->command.opcode;
    if (request->status && !is_an_answer(request->status)) {
        io_count(counters, COUNT_ERRORS, 1);
        io_count(counters, COUNT_MEDIA_ERRORS,
                 request->status == NVME_WRITE_FAULT ||
                     request->status == NVME_UNRECOVERED_READ_ERROR);
    } else if (opcode == NVME_IO_READ && !request->status) {
        io_count(counters, COUNT_READS, 1);
        io_count(counters, COUNT_READ_BYTES, request->data_bytes);
    } else if (opcode == NVME_IO_WRITE && !request->status) {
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
    if (!request->status && !request->kind->execute && operation != IO_FLUSH &&
        operation != IO_ZERO)
        io_time(&request->io.volume->on_core[dispatcher->core->index].times.of[kind],
                dispatcher->core->now_ns - request->arrived_ns);
}

static void count_latency(const struct request *request)
{
    const struct dispatcher *dispatcher = request->lane_queue->dispatcher;
    struct lane_times *times = request->lane_queue->entity.share->account.times;
    uint64_t latency_ns = dispatcher->core->now_ns - request->arrived_ns + request->unread_ns;
    latency_record(&times->latency, latency_ns);
    counter_add(&times->device_ns, request->device_ns);
    if (request->io.volume)
        latency_record(&request->io.volume->on_core[dispatcher->core->index].latency, latency_ns);
}

void request_count(const struct request *request)
{
    const struct lane_queue *queue = request->lane_queue;
    if (!queue->tenant)
        return;
    count(request, &queue->tenant->on_core[queue->dispatcher->core->index].counters);
    if (request->arrived_ns) {
        struct command_times *times = &request->queue->times;
        counter_add(&times->count, 1);
        counter_add(&times->device_ns, request->device_ns);
        counter_add(&times->queue_ns,
                    queue->dispatcher->core->now_ns - request->arrived_ns - request->device_ns);
        count_latency(request);
    }
    if (request->io.volume) {
        count(request, &request->io.volume->on_core[queue->dispatcher->core->index].counters);
        time_on_volume(request, queue->dispatcher);
    }
}
