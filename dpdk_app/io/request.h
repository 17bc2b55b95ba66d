/* One command, from its arrival to its completion, whatever transport brought it. */
#pragma once

#include "common/nvme.h"
#include "dpdk_app/backend/volume.h"

/* Each state names what the request waits for. */
enum request_state {
    REQUEST_FREE,
    REQUEST_ARRIVING,     /* the rest of its capsule */
    REQUEST_NEEDS_TAG,    /* an outside PDU engine */
    REQUEST_NEEDS_BUDGET, /* its tenant's cap */
    REQUEST_NEEDS_BUFFER, /* room in its tenant's pool */
    REQUEST_NEEDS_R2T,    /* its turn to ask for data */
    REQUEST_NEEDS_DATA,   /* the host */
    REQUEST_RUNNABLE,     /* its turn, or room on the device */
    REQUEST_NEEDS_RANGE,  /* overlapping I/O to finish */
    REQUEST_IN_BACKEND,
    REQUEST_NEEDS_EVENT,     /* an asynchronous event */
    REQUEST_NEEDS_HANDSHAKE, /* the control core's arithmetic */
    REQUEST_SENDING,         /* its turn to send data */
    REQUEST_REPLYING,        /* its turn to complete */
};

/* A handler's result besides a status. */
enum {
    HANDLER_WAITS = -1,     /* someone will call request_complete */
    HANDLER_CONTINUES = -2, /* run the backend I/O that the handler set up, then `after_io` */
};

struct request {
    struct list link;
    enum request_state state;
    uint16_t status;
    bool windowed, tagged_outside, prefetched;
    bool pooled;    /* `data` is from the lane queue's pool */
    bool in_region; /* `data` is the host's own buffer, so no transport carries it */
    bool needs_r2t; /* although it is in a region */
    struct nvme_queue *queue;
    struct lane_queue *lane_queue;
    struct nvme_command command;
    uint64_t result;

    uint8_t *data;
    uint8_t *slot; /* MAX_CAPSULE_DATA_BYTES that are this request's for life */
    uint32_t data_bytes;
    uint32_t moved_bytes; /* to or from the host, so far */

    /* An admin or Fabrics command has a handler; an I/O command has extents. */
    int (*handler)(struct request *request);
    void (*after_io)(struct request *request);
    uint32_t next_extent;
    uint64_t extent_offset, extent_bytes; /* what is left of the present one */
    struct backend_io io;
    struct range_claim claim;

    uint64_t arrived_ns, device_ns;
    uint64_t unread_ns; /* before it arrived, while other tenants had the core */
    /* How the present piece found its device. */
    uint64_t submitted_ns, ahead_bytes;
    bool urgent, little_ahead;
};

/* Refusals that a retry cannot mend. */
#define REFUSE(status) ((status) | NVME_DO_NOT_RETRY)

/* The transport's: frees a request that waits in no list, without completing it. */
void request_abandon(struct request *request);
