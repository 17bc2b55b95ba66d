#include "dpdk_app/io/buffer_pool.h"

#include "common/memory.h"

bool buffer_pool_init(struct buffer_pool *pool)
{
    *pool = (struct buffer_pool){.memory = memory_reserve(POOL_BYTES)};
    list_init(&pool->waiters);
    return pool->memory != NULL;
}

void buffer_pool_destroy(struct buffer_pool *pool)
{
    memory_release(pool->memory, POOL_BYTES);
    pool->memory = NULL;
}

static uint64_t unit_mask(uint32_t bytes)
{
    return (UINT64_C(1) << howmany(bytes, POOL_UNIT_BYTES)) - 1;
}

/* A bitmap of the units at which a free run of that length begins. */
static uint64_t free_runs(const struct buffer_pool *pool, uint32_t bytes)
{
    uint64_t run_starts = ~pool->used_units;
    for (uint64_t rest = unit_mask(bytes) >> 1; rest; rest >>= 1)
        run_starts &= run_starts >> 1;
    return run_starts;
}

bool buffer_pool_has_room(const struct buffer_pool *pool, uint32_t bytes)
{
    return free_runs(pool, bytes) != 0;
}

uint8_t *buffer_pool_take(struct buffer_pool *pool, uint32_t bytes)
{
    size_t first = (size_t)__builtin_ctzll(free_runs(pool, bytes));
    pool->used_units |= unit_mask(bytes) << first;
    return pool->memory + first * POOL_UNIT_BYTES;
}

void buffer_pool_give(struct buffer_pool *pool, const uint8_t *buffer, uint32_t bytes)
{
    pool->used_units &= ~(unit_mask(bytes) << (size_t)(buffer - pool->memory) / POOL_UNIT_BYTES);
}
