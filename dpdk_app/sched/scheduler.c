#include "dpdk_app/sched/scheduler.h"

/* Under a flood in the latency lane, the throughput lane still gets one slice in five. */
#define STREAK_SLICES ((size_t)4)
#define MAX_LATENCY_STREAK_BYTES (STREAK_SLICES * SLICE_TIGHT_BYTES)
/* A flood of lone commands takes its time in system calls, not in bytes. */
#define MIN_STREAK_TURN_BYTES ((size_t)24 * KIB)
/* However busy a tenant is elsewhere, its queues here get a sixteenth of its share. */
#define MAX_ELSEWHERE_RATIO 15
/* More than any turn is charged, so a share that seems further ahead has wrapped while idle. */
#define MAX_LEAD_BYTES ((uint64_t)256 * MIB)

/* What a share keeps of the turns that it missed, as when its host was refilling a queue. */
static const uint64_t saved_bytes[LANE_COUNT] = {SLICE_TIGHT_BYTES, (uint64_t)8 * MIB};

void scheduler_init(struct scheduler *scheduler)
{
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        scheduler->lanes[lane].number = lane;
        list_init(&scheduler->lanes[lane].shares);
    }
}

struct share *scheduler_share(struct scheduler *scheduler, unsigned tenant_number, enum lane lane)
{
    static struct standing unweighted = {.weight = 1};
    struct share *share = &scheduler->shares[tenant_number][lane];
    if (!share->lane) {
        list_init(&share->entities);
        share->lane = &scheduler->lanes[lane];
        share->standing = &unweighted;
    }
    return share;
}

static struct scheduler *scheduler_of(struct scheduler_lane *lane)
{
    return CONTAINER_OF(lane - lane->number, struct scheduler, lanes);
}

void share_wake(struct share *share)
{
    struct scheduler_lane *lane = share->lane;
    uint64_t earliest = lane->clock - weighted(saved_bytes[lane->number], share->standing);
    if (share->clock - earliest > (MAX_LEAD_BYTES << WEIGHT_SHIFT))
        share->clock = earliest;
    list_append(&lane->shares, &share->link);
    turn_meter_wake(&scheduler_of(lane)->meter, &share->account);
}

/* The one that has had least for its weight, however many entities it has. */
static struct share *next_share(struct scheduler_lane *lane)
{
    struct share *best = NULL;
    LIST_EACH (share, &lane->shares, struct share, link) {
        if (list_empty(&share->entities))
            list_remove(&share->link);
        else if (!best || clock_before(share->clock, best->clock))
            best = share;
    }
    return best;
}

/* A tenant also pays here for what other cores have done for it since its last turn here. */
static void charge(const struct scheduler *scheduler, struct share *share, uint64_t cost_bytes)
{
    struct scheduler_lane *lane = share->lane;
    if (clock_before(lane->clock, share->clock))
        lane->clock = share->clock;
    if (scheduler->has_peers) {
        uint64_t before_bytes = atomic_fetch_add_explicit(
            &share->standing->cost_bytes[lane->number], cost_bytes, memory_order_relaxed);
        uint64_t elsewhere_bytes = before_bytes - share->seen_bytes;
        share->seen_bytes = before_bytes + cost_bytes;
        cost_bytes += MIN(elsewhere_bytes, MAX_ELSEWHERE_RATIO * cost_bytes);
    }
    share->clock += weighted(cost_bytes, share->standing);
}

bool scheduler_has_rival(const struct scheduler *scheduler, const struct sched_entity *entity,
                         uint64_t now_ns)
{
    unsigned tenant_number = (entity->share - scheduler->shares[0]) / LANE_COUNT;
    uint64_t others_until_ns = entity == scheduler->latest.entity ? scheduler->earlier.until_ns
                                                                  : scheduler->latest.until_ns;
    return now_ns < others_until_ns ||
           latency_tenant_is_other(scheduler->latency_tenant, tenant_number);
}

static void note_latency_turn(struct scheduler *scheduler, const struct sched_entity *entity,
                              uint64_t now_ns)
{
    if (entity != scheduler->latest.entity)
        scheduler->earlier = scheduler->latest;
    scheduler->latest = (struct latency_user){entity, now_ns + LATENCY_ACTIVE_NS};
}

void entity_withdraw(struct sched_entity *entity)
{
    struct scheduler *scheduler = scheduler_of(entity->share->lane);
    turn_meter_forget(&scheduler->meter, &entity->share->account);
    list_remove(&entity->link);
    if (entity == scheduler->latest.entity)
        scheduler->latest = scheduler->earlier;
    if (scheduler->earlier.entity == entity ||
        scheduler->earlier.entity == scheduler->latest.entity)
        scheduler->earlier = (struct latency_user){0};
}

bool scheduler_run_turn(struct scheduler *scheduler, uint64_t now_ns)
{
    struct share *urgent = next_share(&scheduler->lanes[LANE_LATENCY]);
    struct share *bulk = next_share(&scheduler->lanes[LANE_THROUGHPUT]);
    if (bulk && scheduler->latency_streak_bytes >= MAX_LATENCY_STREAK_BYTES)
        urgent = NULL;
    struct share *share = urgent ? urgent : bulk;
    turn_meter_switch(&scheduler->meter, share ? &share->account : NULL, now_ns);
    if (!share)
        return false;

    struct sched_entity *entity = CONTAINER_OF(share->entities.next, struct sched_entity, link);
    list_remove(&entity->link);
    /* Small slices cost throughput, so they apply only where they shorten another's wait. */
    size_t tight_bytes = entity->has_cheap_turns ? SLICE_FINE_BYTES : SLICE_TIGHT_BYTES;
    size_t cost_bytes = entity->serve(
        entity, scheduler_has_rival(scheduler, entity, now_ns) ? tight_bytes : SLICE_MAX_BYTES);
    turn_meter_finish(&scheduler->meter, cost_bytes != 0);
    if (urgent && cost_bytes && !entity->misplaced)
        note_latency_turn(scheduler, entity, now_ns);

    /* Even a turn that moved nothing took time, or a stuck entity could hold its lane. */
    cost_bytes += COMMAND_COST_BYTES;
    charge(scheduler, share, cost_bytes);
    if (list_empty(&share->entities))
        list_remove(&share->link);
    if (!urgent)
        scheduler->latency_streak_bytes =
            MIN(scheduler->latency_streak_bytes,
                MAX_LATENCY_STREAK_BYTES - STREAK_SLICES * tight_bytes);
    else if (bulk)
        scheduler->latency_streak_bytes += MAX(cost_bytes, MIN_STREAK_TURN_BYTES);
    return true;
}
