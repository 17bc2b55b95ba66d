/*
 * Compare and Write, fused. Each of the two gets its data as any command does. The Compare then
 * waits, and the Write does the work of both while it holds the range.
 */
#pragma once

#include "dpdk_app/io/queue.h"

/*
 * For a command that is marked as fused, or that follows a first, with the status of its parsing.
 * Returns the status that it is to have.
 */
uint16_t fusion_pair(struct request *request, uint16_t status);

static inline bool fusion_concerns(const struct request *request)
{
    return (request->command.flags & NVME_FLAGS_FUSED_MASK) ||
           request->queue->awaits_second[request->ring];
}

/* Within io/. For one whose turn it is: true if it is the Write, and both are ready. */
bool fusion_meet(struct request *request);
/* One of the two is ending with that status, and this ends the other. Returns its own status. */
uint16_t fusion_part(struct request *request, uint16_t status);
