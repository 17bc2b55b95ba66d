/* A local client's memory, in which its commands' data lies, whichever transport brings them. */
#pragma once

#include "common/region.h"
#include "dpdk_app/io/dispatch.h"

struct region_view {
    struct region_header *header;
    size_t bytes;
    bool locked; /* for a benchmark: copies are made under the header's `slot_lock` */
};

/* Points a parsed request at the data that its SGL names. Returns a status. */
uint16_t region_find_data(const struct region_view *region, struct request *request);

/* A turn's cost, with the page faults that its client has made it take. */
size_t region_add_faults(struct lane_queue *queue, size_t cost_bytes);
