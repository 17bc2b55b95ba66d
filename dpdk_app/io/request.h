/* One command, from its arrival to its completion, whatever transport brought it. */
#pragma once

#include "common/nvme.h"
#include "dpdk_app/backend/data.h"
#include "dpdk_app/backend/volume.h"
#include "dpdk_app/io/buffers.h"

/* Each state names what the request waits for. */
enum request_state {
    REQUEST_FREE,
    REQUEST_ARRIVING,        /* the rest of its capsule */
    REQUEST_NEEDS_TAG,       /* an outside PDU engine */
    REQUEST_NEEDS_BUDGET,    /* a cap of its volume or its tenant */
    REQUEST_NEEDS_BUFFER,    /* its queue to give one back */
    REQUEST_NEEDS_R2T,       /* its turn to ask for data */
    REQUEST_NEEDS_DATA,      /* the host */
    REQUEST_RUNNABLE,        /* its turn */
    REQUEST_NEEDS_PARTNER,   /* the command that it is fused with */
    REQUEST_NEEDS_VOLUME,    /* a hold on its volume to end, or its gate to open */
    REQUEST_NEEDS_DEVICE,    /* room on the device */
    REQUEST_NEEDS_RANGE,     /* overlapping I/O to finish */
    REQUEST_IN_BACKEND,      /* or on an errand to the control core */
    REQUEST_NEEDS_EVENT,     /* an asynchronous event */
    REQUEST_NEEDS_HANDSHAKE, /* the control core's arithmetic */
    REQUEST_SENDING,         /* its turn to send data */
    REQUEST_REPLYING,        /* its turn to complete */
    REQUEST_STATE_COUNT,
};

/* What `execute` may return besides a status. */
enum {
    EXECUTION_WAITS = -1,     /* someone will call request_complete */
    EXECUTION_CONTINUES = -2, /* as the backend I/O of the kind that the request now has */
};

enum lock_mode { RANGE_LOCK_NONE, RANGE_LOCK_READ, RANGE_LOCK_WRITE };

struct request;

/* An entry in the table of opcodes. It has `execute`, or else is backend I/O over extents. */
struct command_kind {
    /* Looks only at the submission entry. Sets `data_bytes`, and returns a status. */
    uint16_t (*parse)(struct request *request);
    unsigned direction; /* NVME_DATA_TO_CONTROLLER, NVME_DATA_TO_HOST or 0 */
    enum lock_mode lock;
    /* Runs once the data is in, which is in one piece. It must fill all that goes to the host. */
    int (*execute)(struct request *request);

    enum io_operation operation;
    bool compares; /* its data with what it reads */
    /* The rest are optional. The first checks extents that came as data, before any is used. */
    uint16_t (*check_extents)(const struct request *request);
    bool (*next_extent)(struct request *request); /* false when there is none */
    void (*finish)(struct request *request);
};

struct request {
    struct list link;
    enum request_state state; /* see request_set_state */
    uint16_t status;
    uint8_t ring; /* for a transport that has several */
    bool windowed, tagged_outside, prefetched;
    bool lent;      /* the kernel may read `data` after the request has ended */
    bool in_region; /* `data` is the host's own buffer, so no transport carries it */
    bool needs_r2t; /* although it is in a region */
    bool is_fused;  /* and neither of the two has ended */
    struct io_queue *queue;
    struct lane_queue *lane_queue;
    const struct command_kind *kind;
    struct nvme_command command;
    uint64_t result;

    struct io_data data;
    struct buffer_lease lease; /* if `data` is a staging buffer */
    uint8_t *slot;             /* a page or more, that is this request's for life */
    uint32_t data_bytes;
    uint32_t moved_bytes; /* to or from the host, so far */

    uint32_t next_extent;
    uint64_t extent_offset, extent_bytes; /* what is left of the present one */

    uint64_t arrived_ns, device_ns;
    uint64_t unread_ns; /* before it arrived, while other tenants had the core */

    struct backend_io io; /* zeroed as far as its `done`. What follows is set before each use */
    struct {
        struct budget *budget;
        unsigned step;
        uint64_t due_ns;
        struct list followers;
    } throttle;
    struct request *partner; /* if it is fused; NULL until the second has come */
    struct comparison {
        uint8_t *stored;
        void (*done)(struct backend_io *io, int error);
        bool was_durable;
    } comparison;
    struct range_claim claim;
    struct device_command in_device;
};

/* Refusals that a retry cannot mend. */
#define REFUSE(status) ((status) | NVME_DO_NOT_RETRY)

/* For each state, a bitmap of those that may follow it. */
extern const uint32_t request_next_states[REQUEST_STATE_COUNT];

static inline void request_set_state(struct request *request, enum request_state state)
{
    assert(request_next_states[request->state] >> state & 1);
    request->state = state;
}

/* The data of a command that has it in one piece. */
static inline uint8_t *request_data(const struct request *request)
{
    return request->data.first.iov_base;
}

static inline void request_set_data(struct request *request, const void *bytes)
{
    request->data = io_data_whole(bytes, request->data_bytes);
}

/* Adds it to the counters of its tenant, queue and volume, as its completion is sent. */
void request_count(const struct request *request);
