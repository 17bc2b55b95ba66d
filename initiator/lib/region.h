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
    int doorbell_fd, socket_fd; /* -1 in a VM */
    int device_fd;              /* -1 elsewhere */
    uint32_t vm_asked;
    bool left;
    enum local_path path;
    uint64_t without; /* enum laneway_mechanism */
    uint32_t block_bytes;
    struct list buffers; /* by offset */
    struct ring_cursor {
        uint32_t submitted, reaped;
        uint64_t staged_units; /* a bitmap */
    } cursors[LANE_COUNT];
};

static inline struct region_header *header_of(const struct region *region)
{
    return (struct region_header *)region->bytes;
}

/* Opens a region from one of this machine's agents, or else a device. If not, the reply says why.
 */
bool broker_attach(const struct address *address, const struct laneway_options *options,
                   struct region *region, struct broker_reply *reply);
/* Leaves the reply alone unless a device is for this request. */
bool vm_attach(const struct broker_request *request, enum path path, uint32_t timeout_ms,
               struct region *region, struct broker_reply *reply);
/* Whether the target still serves the session. */
bool vm_is_served(const struct region *region);
void vm_leave(struct region *region);
#define REFUSAL(reply, code, ...)            \
    (*(reply) = (struct broker_reply){code}, \
     (void)snprintf((reply)->text, sizeof((reply)->text), __VA_ARGS__), false)

bool region_map(struct region *region, int fd, size_t size);
/* Leaves the target. With `keep_buffers` they stay usable, and out of its reach. */
void region_leave(struct region *region, bool keep_buffers);
void region_close(struct region *region);

/* NULL if there is no room. */
void *region_alloc(struct region *region, size_t bytes);
/* False if the buffer is not the region's. */
bool region_free(struct region *region, void *buffer);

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
