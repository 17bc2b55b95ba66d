#include "dpdk_app/io/buffer_pool.h"

#include "common/memory.h"

bool buffer_pool_init(struct buffer_pool *pool)
{
    *pool = (struct buffer_pool){.memory = memory_reserve(POOL_BYTES)};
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

bool buffer_pool_can_give(const struct buffer_pool *pool, uint32_t bytes, bool whole)
{
    if (whole)
        return free_runs(pool, bytes) != 0;
    return (uint32_t)__builtin_popcountll(~pool->used_units) * POOL_UNIT_BYTES >= bytes;
}

static struct iovec take_run(struct buffer_pool *pool, uint32_t bytes)
{
    size_t first = (size_t)__builtin_ctzll(free_runs(pool, bytes));
    pool->used_units |= unit_mask(bytes) << first;
    return (struct iovec){pool->memory + first * POOL_UNIT_BYTES, bytes};
}

struct io_data buffer_pool_take(struct buffer_pool *pool, uint32_t bytes, struct iovec *rest)
{
    struct io_data data = {.rest = rest};
    for (; !free_runs(pool, bytes); bytes -= POOL_UNIT_BYTES)
        rest[data.rest_count++] = take_run(pool, POOL_UNIT_BYTES);
    /* A run that is not whole units must be the last piece. */
    struct iovec last = take_run(pool, bytes);
    data.first = data.rest_count ? rest[data.rest_count - 1] : last;
    if (data.rest_count)
        rest[data.rest_count - 1] = last;
    return data;
}

static void give_run(struct buffer_pool *pool, struct iovec run)
{
    size_t first = (size_t)((uint8_t *)run.iov_base - pool->memory) / POOL_UNIT_BYTES;
    pool->used_units &= ~(unit_mask(run.iov_len) << first);
}

void buffer_pool_give_back(struct buffer_pool *pool, const struct io_data *data)
{
    give_run(pool, data->first);
    for (unsigned i = 0; i < data->rest_count; i++)
        give_run(pool, data->rest[i]);
}
