/* Memory for buffers. Low addresses are reused first, which keeps a light use small and in cache.
 */
#pragma once

#include <stdbool.h>

#include "common/util.h"
#include "dpdk_app/backend/data.h"

enum {
    POOL_UNIT_BYTES = 64 * KIB,
    POOL_BYTES = 64 * POOL_UNIT_BYTES,
};

struct buffer_pool {
    uint8_t *memory;
    uint64_t used_units; /* a bitmap */
};

bool buffer_pool_init(struct buffer_pool *pool);
void buffer_pool_destroy(struct buffer_pool *pool);

/* `whole` asks for one piece. */
bool buffer_pool_can_give(const struct buffer_pool *pool, uint32_t bytes, bool whole);
/* It must be able to. If no one run is free, the other pieces are listed in `rest`. */
struct io_data buffer_pool_take(struct buffer_pool *pool, uint32_t bytes, struct iovec *rest);
void buffer_pool_give_back(struct buffer_pool *pool, const struct io_data *data);
