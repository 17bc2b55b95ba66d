/*
 * A client on the direct or the mediated path, whose completions go to rings in its region.
 * The control core makes and frees it; one data core serves it in between.
 */
#pragma once

#include "dpdk_app/transport/shm/grant.h"
#include "dpdk_app/transport/shm/policy.h"

struct local_client {
    struct nvme_queue queue;
    const struct grant *grant;
    struct region_header *header;
    struct mediator mediator; /* if it has verdicts, commands come from there alone */
    struct local_ring {
        uint32_t taken, completed; /* our own cursors */
    } rings[LANE_COUNT];

    struct poller poller; /* linked while it is awake */
    struct watcher doorbell;
    uint64_t last_busy_ns;

    struct nvme_queue admin; /* carries no commands, but a controller has one */
    struct request requests[LANE_COUNT * RING_ENTRIES];
    alignas(NVME_PAGE_BYTES) uint8_t range_lists[LANE_COUNT * RING_ENTRIES][NVME_PAGE_BYTES];
};

/* Control core. */
bool local_client_start(struct grant *grant, enum local_path path, struct failure *why);

/* Within shm/. */
extern const struct transport_ops ring_ops;
void local_client_release(struct io_queue *queue);

static inline struct local_client *client_of(const struct io_queue *queue)
{
    return CONTAINER_OF(queue, struct local_client, queue.io);
}
