/*
 * A client on the direct path: rings and buffers in a region that it can rewrite at any time.
 * The control core makes and frees it; one data core serves it in between.
 */
#pragma once

#include "common/region.h"
#include "dpdk_app/core/core.h"
#include "dpdk_app/nvme/controller.h"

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
    struct region_header *header;
    uint8_t *region;
    size_t region_bytes;
    int doorbell_fd, socket_fd;

    struct poller poller; /* linked while it is awake */
    struct watcher doorbell, hang_up;
    uint64_t last_busy_ns;
    struct list core_link, control_link;
    struct message message;
    struct local_lane lanes[LANE_COUNT];
    struct local_ring rings[LANE_COUNT];
    /* A list of ranges is checked and then used, so it is copied first. */
    alignas(NVME_PAGE_BYTES) uint8_t range_lists[LANE_COUNT][RING_ENTRIES][NVME_PAGE_BYTES];
};

struct local_grant {
    struct subsystem *subsystem;
    struct tenant *tenant;
    const char *peer;
    uint64_t tenant_limit_bytes; /* for all its regions together */
    const int *descriptors;      /* GRANT_DESCRIPTORS of them, which stay the caller's */
};

/* Control core. */
bool local_client_attach(const struct local_grant *grant, struct failure *why);
/* Ends a tenant's clients, or with NULL everyone's. Returns how many there are. */
unsigned local_clients_cancel(const struct tenant *tenant);

/* Part of a core's step. */
void local_clients_sweep(struct core *core);

/* Within local/. The first runs on the data core; the second on the control core, at the end. */
void local_client_arrive(struct message *message, struct core *core);
void local_client_free(struct message *message, struct core *core);
