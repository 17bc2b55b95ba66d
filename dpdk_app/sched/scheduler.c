#include "dpdk_app/sched/scheduler.h"

/* Under a flood in the latency lane, the throughput lane still gets one slice in five. */
#define MAX_LATENCY_STREAK_BYTES ((size_t)4 * SLICE_TIGHT_BYTES)

void scheduler_init(struct scheduler *scheduler)
{
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        list_init(&scheduler->lanes[lane]);
        for (unsigned tenant = 0; tenant <= MAX_TENANTS; tenant++) {
            struct share *share = &scheduler->shares[tenant][lane];
            list_init(&share->flows);
            share->lane = &scheduler->lanes[lane];
        }
    }
}

static void retire_share(struct share *share)
{
    list_remove(&share->link);
    share->credit_bytes = MIN(share->credit_bytes, 0);
}

/* Deficit round robin: tenants get equal cost, however many flows each has. */
static struct share *next_share(struct list *lane)
{
    struct share *share;
    while ((share = LIST_FRONT(lane, struct share, link))) {
        if (list_empty(&share->flows)) {
            retire_share(share);
        } else if (share->credit_bytes >= 0) {
            return share;
        } else {
            share->credit_bytes += SLICE_TIGHT_BYTES;
            list_append(lane, &share->link);
        }
    }
    return NULL;
}

/* Small slices cost throughput, so they apply only while they shorten another flow's wait. */
static size_t slice_bytes(const struct scheduler *scheduler, const struct flow *flow,
                          uint64_t now_ns)
{
    uint64_t others_until_ns =
        flow == scheduler->latest_flow ? scheduler->earlier_until_ns : scheduler->latest_until_ns;
    return now_ns < others_until_ns ? SLICE_TIGHT_BYTES : SLICE_MAX_BYTES;
}

static void note_latency_turn(struct scheduler *scheduler, const struct flow *flow, uint64_t now_ns)
{
    if (flow != scheduler->latest_flow) {
        scheduler->earlier_until_ns = scheduler->latest_until_ns;
        scheduler->latest_flow = flow;
    }
    scheduler->latest_until_ns = now_ns + LATENCY_ACTIVE_NS;
}

bool scheduler_run_turn(struct scheduler *scheduler, uint64_t now_ns)
{
    struct share *urgent = next_share(&scheduler->lanes[LANE_LATENCY]);
    struct share *bulk = next_share(&scheduler->lanes[LANE_THROUGHPUT]);
    if (bulk && scheduler->latency_streak_bytes >= MAX_LATENCY_STREAK_BYTES)
        urgent = NULL;
    struct share *share = urgent ? urgent : bulk;
    if (!share)
        return false;

    struct flow *flow = CONTAINER_OF(share->flows.next, struct flow, link);
    list_remove(&flow->link);
    size_t cost_bytes = flow->serve(flow, slice_bytes(scheduler, flow, now_ns));
    if (urgent && cost_bytes)
        note_latency_turn(scheduler, flow, now_ns);

    /* Even a turn that moved nothing took time, or a stuck flow could hold its lane. */
    cost_bytes += COMMAND_COST_BYTES;
    share->credit_bytes -= (int64_t)cost_bytes;
    if (list_empty(&share->flows))
        retire_share(share);
    if (!urgent)
        scheduler->latency_streak_bytes = 0;
    else if (bulk)
        scheduler->latency_streak_bytes += cost_bytes;
    return true;
}
