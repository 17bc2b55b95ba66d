/*
 * Decides whose work a core does next, and how much of it. It knows nothing of sockets or NVMe:
 * an entity is any source of work, and a turn's cost is counted in bytes.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "common/extension.h"
#include "common/list.h"
#include "dpdk_app/runtime/limits.h"
#include "dpdk_app/sched/turn_meter.h"

enum {
    COMMAND_COST_BYTES = 512, /* what a command costs besides its data */
    /* With their PDU headers, these just fit one and eight 64 KiB TCP segments. */
    SLICE_TIGHT_BYTES = 60 * KIB, /* while someone else is waiting on latency */
    SLICE_MAX_BYTES = 504 * KIB,
    SLICE_FINE_BYTES = 8 * KIB, /* the tight one, for an entity that has cheap turns */
};

/* A clock counts cost divided by weight, with this many bits of fraction. It wraps. */
enum { WEIGHT_SHIFT = 20, MAX_WEIGHT = 10000 };

/* What all cores know of a tenant. */
struct standing {
    atomic_uint weight;
    struct {
        alignas(CACHE_LINE_BYTES) _Atomic uint64_t cost_bytes[LANE_COUNT];
    };
};

static inline uint64_t weighted(uint64_t cost_bytes, const struct standing *standing)
{
    return (cost_bytes << WEIGHT_SHIFT) /
           atomic_load_explicit(&standing->weight, memory_order_relaxed);
}

static inline bool clock_before(uint64_t first, uint64_t second)
{
    return (int64_t)(first - second) < 0;
}

struct scheduler_lane {
    enum lane number;
    struct list shares; /* those that may have work */
    uint64_t clock;     /* of the share that is furthest behind */
};

/* One tenant in one lane of one core. */
struct share {
    struct list link;
    struct list entities; /* those that have work */
    struct scheduler_lane *lane;
    struct standing *standing;
    uint64_t clock;
    uint64_t seen_bytes; /* of its standing's cost */
    struct turn_account account;
};

struct sched_entity {
    struct list link;
    struct share *share;
    /* Does about `budget_bytes` of work and returns its cost. Wakes itself if it has more. */
    size_t (*serve)(struct sched_entity *entity, size_t budget_bytes);
    bool misplaced;       /* set by `serve` if what it found was another lane's work */
    bool has_cheap_turns; /* with no system calls to spread over a long slice */
};

/* The latency tenant that is attached to something: its number, 0 for none, or this for several. */
enum { SEVERAL_TENANTS = MAX_TENANTS + 2 };

static inline bool latency_tenant_is_other(unsigned latency_tenant, unsigned tenant_number)
{
    return latency_tenant && latency_tenant != tenant_number;
}

struct scheduler {
    struct scheduler_lane lanes[LANE_COUNT];
    bool has_peers; /* other cores serve the same tenants */
    atomic_uint latency_tenant;
    size_t latency_streak_bytes; /* since the throughput lane's last turn */
    /* The last two entities served in the latency lane, and how long each counts as active. */
    struct latency_user {
        const struct sched_entity *entity;
        uint64_t until_ns;
    } latest, earlier;
    struct turn_meter meter;
    struct share shares[MAX_TENANTS + 1][LANE_COUNT];
};

/* A tenant counts as waiting on latency for this long after its last latency command. */
#define LATENCY_ACTIVE_NS (2 * NS_PER_SECOND)

/* For a zeroed one. Its shares cost no memory until they are asked for. */
void scheduler_init(struct scheduler *scheduler);
struct share *scheduler_share(struct scheduler *scheduler, unsigned tenant_number, enum lane lane);

/* Gives one entity one turn. False if none had work. */
bool scheduler_run_turn(struct scheduler *scheduler, uint64_t now_ns);

/* Whether someone else's latency depends on how much this entity is given at a time. */
bool scheduler_has_rival(const struct scheduler *scheduler, const struct sched_entity *entity,
                         uint64_t now_ns);

/* For an entity that is going. */
void entity_withdraw(struct sched_entity *entity);

static inline bool scheduler_has_work(const struct scheduler *scheduler)
{
    return !list_empty(&scheduler->lanes[LANE_LATENCY].shares) ||
           !list_empty(&scheduler->lanes[LANE_THROUGHPUT].shares);
}

void share_wake(struct share *share);

static inline void entity_wake(struct sched_entity *entity)
{
    if (list_linked(&entity->link))
        return;
    list_append(&entity->share->entities, &entity->link);
    if (!list_linked(&entity->share->link))
        share_wake(entity->share);
}
