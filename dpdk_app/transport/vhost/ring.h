/* A virtqueue as an I/O queue. The control core makes and frees it; one data core serves it. */
#pragma once

#include "dpdk_app/transport/vhost/block.h"

struct vhost_ring {
    struct nvme_queue queue;
    const struct block_disk *disk;
    int socket_fd, kick_fd, call_fd; /* lent; the last may be -1 */
    /* On the control core, once it has left its controller. It is destroyed afterwards. */
    void (*ended)(struct vhost_ring *ring);
    struct guest *guest;
    unsigned index;
    bool is_stopping;
    bool has_stopped; /* in order, with all that it had taken answered */

    struct poller poller; /* linked while it is awake */
    struct watcher kick;
    uint64_t last_busy_ns;
    struct buffer_pool buffers;

    struct virtqueue virtqueue;
    struct request requests[MAX_QUEUE_ENTRIES];
    struct block_request block_requests[MAX_QUEUE_ENTRIES];
    alignas(NVME_PAGE_BYTES) uint8_t slots[MAX_QUEUE_ENTRIES][MAX_CAPSULE_DATA_BYTES];
};

/* NULL if there is no memory. The caller fills it in, and sends it home. */
struct vhost_ring *ring_create(void);
void ring_destroy(struct vhost_ring *ring);
/* Has it answer what it has taken, and then end. */
void ring_ask_to_stop(struct vhost_ring *ring);
