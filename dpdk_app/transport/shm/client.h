/*
 * A client on the direct or the mediated path, whose completions go to rings in its region.
 * The control core makes and frees it; one data core serves it in between.
 */
#pragma once

#include "dpdk_app/transport/shm/grant.h"
#include "dpdk_app/transport/shm/policy.h"

struct local_ring {
    uint32_t taken, completed; /* our own cursors */
    struct list free_requests;
    unsigned made_requests;
    struct request requests[RING_ENTRIES];
};

struct local_lane {
    struct lane_queue queue;
    struct local_client *client;
};

struct local_client {
    struct nvme_queue admin; /* carries no commands, but a controller has one */
    struct nvme_queue queue;
    const struct grant *grant;
    struct region_header *header;
    struct mediator mediator; /* if it has verdicts, commands come from there alone */

    struct poller poller; /* linked while it is awake */
    struct watcher doorbell;
    uint64_t last_busy_ns;
    struct list core_link;
    struct message message;
    struct local_lane lanes[LANE_COUNT];
    struct local_ring rings[LANE_COUNT];
    alignas(NVME_PAGE_BYTES) uint8_t range_lists[LANE_COUNT][RING_ENTRIES][NVME_PAGE_BYTES];
};

/* Control core. */
bool local_client_start(struct grant *grant, enum local_path path, struct failure *why);

/* Part of a core's step. */
void local_clients_sweep(struct core *core);
/* As connections_drain. */
void local_clients_drain(struct core *core);

/* Within local/. The first runs on the data core; the second on the control core, at the end. */
void local_client_arrive(struct message *message, struct core *core);
void local_client_free(struct message *message, struct core *core);
