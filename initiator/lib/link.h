/* One stay at the target: a path, a controller and its queues. A session may go through several. */
#pragma once

#include "initiator/lib/keep_alive.h"
#include "initiator/lib/region.h"

struct link_plan {
    struct laneway_options options; /* without their strings */
    struct address address;
    struct credentials keys;
    uint8_t session_id[SESSION_ID_BYTES];
    uint32_t step_timeout_ms; /* for each answer while it opens */
    bool returning;           /* the session has been local, so its agent is worth waiting for */
    bool from_vm;
    int memory_fd; /* the region that the session had, or -1 */
};

struct link {
    struct queue *queues[LANE_COUNT]; /* with one, it is the last */
    enum path path;
    struct controller controller;
    struct namespace_info volume;
    struct region region;
    struct keep_alive *keeper;
    uint8_t token[REGION_TOKEN_BYTES];
    struct failure why, fallback;
    struct link_plan plan;
    struct workspace workspace;
};

/* Blocks. NULL on failure. */
struct link *link_open(const struct link_plan *plan, struct failure *why);
/* What it has learnt of the target stays. With `orderly` it asks for a shutdown, which flushes. */
void link_close(struct link *link, bool orderly);
void link_free(struct link *link);

/* Whether trying again would get the same answer. */
bool link_is_refusal(const struct failure *why);

static inline bool link_on_rings(const struct link *link)
{
    return link->region.bytes && link->path < (enum path)LOCAL_SHARED;
}

static inline bool link_in_vm(const struct link *link)
{
    return link->region.bytes && link->region.device_fd >= 0;
}
