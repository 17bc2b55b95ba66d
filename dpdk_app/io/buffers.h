/*
 * Staging buffers. A core's queues borrow from its arena, each tenant no more than it leaves free.
 * When that refuses, a queue uses memory of its own. So a request only ever waits for its own
 * queue's requests to the same device, and never for a stuck host or volume.
 */
#pragma once

#include "dpdk_app/io/buffer_pool.h"
#include "dpdk_app/runtime/limits.h"

enum { ARENA_POOLS = 16, ARENA_BYTES = ARENA_POOLS * POOL_BYTES, BUFFER_ACCOUNTS = 8 };

struct lane_queue;
struct request;

/* In hugepages, so that a disk gets a long transfer as one segment. */
struct buffer_arena {
    struct buffer_pool pools[ARENA_POOLS];
    uint32_t lent_bytes, tenant_bytes[MAX_TENANTS + 1];
};

/* What one lane of a queue holds for one device. */
struct buffer_account {
    const struct device *device; /* NULL for memory */
    uint32_t held_bytes, own_bytes;
};

/* What it takes to give a buffer back. */
struct buffer_lease {
    struct buffer_pool *pool; /* NULL for none */
    struct buffer_account *account;
    uint32_t bytes;
};

bool buffer_arena_init(struct buffer_arena *arena);
void buffer_arena_destroy(struct buffer_arena *arena);

static inline bool buffer_arena_holds(const struct buffer_arena *arena, const void *bytes)
{
    return (uintptr_t)bytes - (uintptr_t)arena->pools->memory < ARENA_BYTES;
}

/* For a request that has just joined `needing_buffers`. */
void buffers_await(struct request *request);
/* Gives buffers to those of `needing_buffers` that may have one, and calls `taken` for each. */
void buffers_take(struct lane_queue *queue, void (*taken)(struct request *request));
void buffers_give_back(struct lane_queue *queue, struct buffer_lease *lease,
                       const struct io_data *data);
