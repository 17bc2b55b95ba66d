/* What a volume's gate means for a request. */
#pragma once

#include "dpdk_app/io/queue.h"

/* A host that knows of no other path is kept waiting, unless another target is there to try. */
static inline bool gate_sends_elsewhere(const struct request *request, enum gate_state state)
{
    const struct io_queue *admin = request->queue->admin ?: request->queue;
    return state == GATE_ELSEWHERE ||
           (state == GATE_WAITS && request->io.volume->is_shared && admin->follows_paths);
}

/* The status with which it is turned away, or 0. It may still have to wait. */
static inline uint16_t gate_verdict(const struct request *request, enum gate_state state)
{
    const uint8_t *host_id = request->queue->host_id;
    if (gate_sends_elsewhere(request, state))
        return NVME_PATH_INACCESSIBLE;
    if (state != GATE_CHECKED || !host_id || request->kind->execute ||
        gate_admits(&request->io.volume->gate, host_id, request->kind->lock == RANGE_LOCK_READ))
        return NVME_SUCCESS;
    return REFUSE(NVME_RESERVATION_CONFLICT);
}
