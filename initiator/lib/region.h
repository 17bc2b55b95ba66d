/* The local paths: a region from an agent or a VM's device, the buffers in it, and its rings. */
#pragma once

#include "common/region.h"
#include "initiator/lib/controller.h"

enum {
    /* Each lane stages ordinary buffers in an area of its own, so neither waits for the other. */
    STAGING_UNIT_BYTES = 64 * KIB,
    STAGING_BYTES = 64 * STAGING_UNIT_BYTES,
    REGION_BUFFERS_OFFSET = REGION_DATA_OFFSET + LANE_COUNT * STAGING_BYTES,
    MAX_RING_TRANSFER_BYTES = 1 * MIB,
};

struct region {
    uint8_t *bytes; /* NULL on TCP */
    size_t size;
    bool borrowed;              /* the mapping is the session's arena */
    int memory_fd;              /* -1 if borrowed, and in a VM */
    int doorbell_fd, socket_fd; /* -1 in a VM */
    int device_fd;              /* -1 elsewhere */
    uint32_t vm_asked;
    enum local_path path;
    uint64_t without; /* enum laneway_mechanism */
    uint32_t block_bytes;
    struct ring_cursor {
        uint32_t submitted, reaped;
        uint64_t staged_units; /* a bitmap */
    } cursors[LANE_COUNT];
};

static inline struct region_header *header_of(const struct region *region)
{
    return (struct region_header *)region->bytes;
}

struct region_request {
    const struct address *address;
    uint64_t buffer_bytes; /* 0 for the default */
    uint32_t timeout_ms;
    const uint8_t *session_id;
    int memory_fd; /* to use again, or -1 */
};

/* Opens a region from an agent, or else a device. If not, the reply says why. */
bool broker_attach(const struct region_request *wanted, struct region *region,
                   struct broker_reply *reply);
/* Leaves the reply alone unless a device is for this request. */
bool vm_attach(const struct broker_request *request, const struct region_request *wanted,
               struct region *region, struct broker_reply *reply);
/* Whether the target still serves the session. */
bool vm_is_served(const struct region *region);
void vm_leave(struct region *region);
#define REFUSAL(reply, code, ...)            \
    (*(reply) = (struct broker_reply){code}, \
     (void)snprintf((reply)->text, sizeof((reply)->text), __VA_ARGS__), false)

bool region_map(struct region *region, int fd, size_t size);
void region_close(struct region *region);

bool staging_needed(const struct region *region, const struct command *command);
/* Sets the offset at which the target finds a command's data. False until there is room for it. */
bool staging_place(struct queue *queue, struct command *command);
/* For a command that has its status. */
void staging_finish(struct queue *queue, struct command *command);

/* As queue_send and queue_receive, for a queue that is on a ring. */
bool ring_send(struct queue *queue, size_t slice_bytes);
bool ring_receive(struct queue *queue, size_t slice_bytes);
/* Asks for the socket to be made readable by the next completion. False if one is here already. */
bool region_expect(struct region *region);
/* Empties the socket. False if the target has gone. */
bool region_check_target(struct region *region, struct failure *why);
