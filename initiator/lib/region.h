/* The direct path: a region from the agent, the buffers in it, and queues on its rings. */
#pragma once

#include "common/region.h"
#include "initiator/lib/controller.h"

enum {
    /* Each ring stages ordinary buffers in an area of its own, so neither waits for the other. */
    STAGING_UNIT_BYTES = 64 * KIB,
    STAGING_BYTES = 64 * STAGING_UNIT_BYTES,
    REGION_BUFFERS_OFFSET = REGION_DATA_OFFSET + LANE_COUNT * STAGING_BYTES,
    MAX_RING_TRANSFER_BYTES = 1 * MIB,
};

struct region {
    uint8_t *bytes; /* NULL on TCP */
    size_t size;
    int doorbell_fd, socket_fd;
    uint32_t block_bytes;
    struct list buffers; /* by offset */
    struct ring_cursor {
        uint32_t submitted, reaped;
        uint64_t staged_units; /* a bitmap */
    } cursors[LANE_COUNT];
};

/* Asks each agent of this machine. Fills in what the session needs of a controller. */
bool broker_attach(const struct address *address, const struct laneway_options *options,
                   struct region *region, struct controller *controller,
                   struct namespace_info *volume, struct failure *why);

/* Takes the descriptors, whether or not it succeeds. */
bool region_open(struct region *region, const int descriptors[GRANT_DESCRIPTORS], size_t size,
                 struct failure *why);
/* Leaves the target. With `keep_buffers` they stay usable, and out of its reach. */
void region_leave(struct region *region, bool keep_buffers);
void region_close(struct region *region);

/* NULL if there is no room. */
void *region_alloc(struct region *region, size_t bytes);
/* False if the buffer is not the region's. */
bool region_free(struct region *region, void *buffer);

/* As queue_send and queue_receive, for a queue that has a region. */
void ring_send(struct queue *queue, size_t slice_bytes);
bool ring_receive(struct queue *queue, size_t slice_bytes);
/* Asks for the socket to be made readable by the next completion. False if one is here already. */
bool region_expect(struct region *region);
/* Empties the socket. False if the target has gone. */
bool region_check_socket(struct region *region, struct failure *why);
