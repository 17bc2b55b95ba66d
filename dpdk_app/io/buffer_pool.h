/*
 * Staging buffers for one tenant in one lane of one core, so that nobody waits for memory that
 * another tenant, or the other lane, holds. Low addresses are reused first, which keeps a light
 * user's pool small and in cache.
 */
#pragma once

#include "common/list.h"
#include "dpdk_app/io/data.h"

enum {
    POOL_UNIT_BYTES = 64 * KIB,
    POOL_BYTES = 64 * POOL_UNIT_BYTES,
};

struct buffer_pool {
    uint8_t *memory;
    uint64_t used_units; /* a bitmap */
    struct list waiters; /* lane queues, in order of asking */
};

bool buffer_pool_init(struct buffer_pool *pool);
void buffer_pool_destroy(struct buffer_pool *pool);

/* `whole` asks for one piece. */
bool buffer_pool_can_give(const struct buffer_pool *pool, uint32_t bytes, bool whole);
/* It must be able to. If no one run is free, the other pieces are listed in `rest`. */
struct io_data buffer_pool_take(struct buffer_pool *pool, uint32_t bytes, struct iovec *rest);
void buffer_pool_give_back(struct buffer_pool *pool, const struct io_data *data);
