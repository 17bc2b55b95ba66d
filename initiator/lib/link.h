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
    int memory_fd;                         /* the region that the session had, or -1 */
    unsigned place_index;                  /* to try first; and once a link is open, its own */
    unsigned local_index;                  /* of the place at which it was local */
    uint64_t shunned_until_ns[MAX_PLACES]; /* it did not answer, and would hold up the others */
};

struct link;

struct lane_wait {
    bool for_input, for_output;
};

/* How commands travel. A session uses nothing else of TCP or of the rings. */
struct link_ops {
    bool (*send)(struct queue *queue, size_t slice_bytes);
    bool (*receive)(struct queue *queue, size_t slice_bytes);
    /* False if there is work that no descriptor would announce. */
    bool (*may_sleep)(struct link *link, const struct lane_wait waits[LANE_COUNT]);
    /* What to poll for a lane, if anything. */
    struct pollfd (*descriptor)(const struct link *link, enum lane lane, struct lane_wait wait);
    /* Returns as queue_execute does. */
    int (*read_times)(struct link *link, struct command_times *sums);
    /* Only where `receive` cannot see that the target has gone. False if it has. */
    bool (*check_target)(struct link *link);
    /* Only where closing does not flush. It waits, and abandons every other command. */
    void (*flush)(struct link *link);
};

struct link {
    const struct link_ops *ops;
    pid_t pid;                        /* that opened it */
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

/* Blocks. It tries each of the plan's places, and adds those that it hears of. NULL on failure. */
struct link *link_open(struct link_plan *plan, struct failure *why);
/* What it has learnt of the target stays. With `orderly` it asks for a shutdown, which flushes. */
void link_close(struct link *link, bool orderly);
void link_free(struct link *link);

/* Whether trying again would get the same answer. */
bool link_is_refusal(const struct failure *why);

/* For link.c, which has made the controller. Each sets `ops`. */
bool link_open_tcp(struct link *link);
bool link_open_shared(struct link *link, const char *nqn);
bool link_open_rings(struct link *link, const struct broker_reply *reply);
void link_learn_places(struct link *link);
void link_add_queue(struct link *link, enum lane lane, struct queue *queue);

/* Nothing can wake a guest that waits for its rings, so it looks this often. */
#define VM_POLL_INTERVAL_NS (100 * NS_PER_US)

static inline bool link_in_vm(const struct link *link)
{
    return link->region.bytes && link->region.device_fd >= 0;
}
