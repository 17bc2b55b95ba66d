/*
 * Our side of a split virtqueue. The guest may change any of it at any time, so each value is read
 * once, and checked before it is used.
 */
#pragma once

#include <linux/virtio_ring.h>

#include "dpdk_app/backend/data.h"
#include "dpdk_app/transport/vhost/guest_memory.h"

enum { MAX_VIRTQUEUE_SIZE = 1024, MAX_CHAIN_PIECES = MAX_DATA_PIECES };

/*
 * Which chains have been taken and not yet used. The VM's monitor keeps it while the target
 * restarts. A change to its layout needs a new JOURNAL_VERSION.
 */
struct ring_journal {
    _Atomic uint16_t used_index; /* as far as `is_taken` has been cleared */
    uint8_t reserved[62];
    atomic_uchar is_taken[]; /* by head */
};

struct virtqueue {
    const struct guest_memory *memory;
    const volatile struct vring_desc *descriptors;
    const volatile struct vring_avail *available;
    volatile struct vring_used *used;
    struct ring_journal *journal; /* or NULL */
    uint16_t size;
    uint16_t next_available, next_used, published_used;
    const char *fault; /* what the guest did wrong, after which nothing more is taken */

    unsigned replay_count; /* of heads that an earlier target had taken */
    uint16_t used_heads[MAX_VIRTQUEUE_SIZE], replays[MAX_VIRTQUEUE_SIZE];
};

/* The pieces that we may only read come first. */
struct chain {
    unsigned readable_count, count;
    uint64_t readable_bytes, writable_bytes;
    struct iovec pieces[MAX_CHAIN_PIECES];
};

/* For one whose memory, size, base and journal are set. False if its rings are not in memory. */
bool virtqueue_start(struct virtqueue *queue, const uint64_t frontend_addresses[3]);

static inline bool virtqueue_has_new(const struct virtqueue *queue)
{
    return queue->available->idx != queue->next_available;
}

/* Those to replay come first, and new ones only if `takes_new`. Returns how many. */
unsigned virtqueue_take(struct virtqueue *queue, uint16_t *heads, unsigned most, bool takes_new);
/* False sets `fault`. */
bool virtqueue_read_chain(struct virtqueue *queue, uint16_t head, struct chain *chain);

/* The guest sees it at the next virtqueue_publish. */
static inline void virtqueue_use(struct virtqueue *queue, uint16_t head, uint32_t written_bytes)
{
    unsigned place = queue->next_used++ & (queue->size - 1U);
    queue->used->ring[place].id = queue->used_heads[place] = head;
    queue->used->ring[place].len = written_bytes;
}

/* True if the guest is owed an interrupt. */
bool virtqueue_publish(struct virtqueue *queue);
/* After asking for kicks, look once more for what came before the guest saw that. */
void virtqueue_ask_for_kicks(struct virtqueue *queue, bool asks);
