/*
 * Staging buffers for one tenant in one lane of one core, so that nobody waits for memory that
 * another tenant, or the other lane, holds. Low addresses are reused first, which keeps a light
 * user's pool small and in cache.
 */
#pragma once

#include "common/list.h"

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

bool buffer_pool_has_room(const struct buffer_pool *pool, uint32_t bytes);
/* There must be room. */
uint8_t *buffer_pool_take(struct buffer_pool *pool, uint32_t bytes);
void buffer_pool_give(struct buffer_pool *pool, const uint8_t *buffer, uint32_t bytes);
