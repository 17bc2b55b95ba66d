/* The part of a log page that a host has asked for. A page writes its parts at their offsets. */
#pragma once

#include <string.h>

#include "dpdk_app/nvme/controller.h"

struct view {
    uint8_t *data;
    uint64_t offset, bytes;
};

static inline void view_put(const struct view *view, uint64_t offset, const void *part,
                            size_t part_bytes)
{
    uint64_t start = MAX(offset, view->offset);
    uint64_t end = MIN(offset + part_bytes, view->offset + view->bytes);
    if (start < end)
        memcpy(view->data + (start - view->offset), (const uint8_t *)part + (start - offset),
               end - start);
}

/* Returns the log's length, or 0 without memory. */
uint64_t discovery_log(const struct view *view, const struct nvme_queue *asker);
