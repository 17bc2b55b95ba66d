/*
 * Keeps overlapping reads and writes apart, across cores, first come first served. Nobody blocks: a
 * claim that has to wait is asked about again. Claims are listed under the megabytes that they
 * touch.
 */
#pragma once

#include <rte_spinlock.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "common/list.h"
#include "dpdk_app/runtime/limits.h"

enum { RANGE_BUCKETS = 64 };

struct range_lock {
    struct range_bucket {
        alignas(CACHE_LINE_BYTES) rte_spinlock_t lock;
        unsigned writer_count;
        struct list places;
    } buckets[RANGE_BUCKETS];
    /* Claims that touch more than two megabytes. Changing these takes every bucket's lock. */
    struct list wide_places;
    uint64_t wide_count; /* ever */
    bool needed;         /* false when one core does every access at once */
};

struct range_claim {
    struct range_lock *lock; /* NULL if it needs none */
    uint64_t start, end;
    uint64_t wide_count; /* the lock's, once this claim had come */
    bool writing;
    struct range_place {
        struct list link;
        const struct range_claim *claim;
    } places[2];
};

void range_lock_init(struct range_lock *lock, bool needed);

/* Within range_lock.c, apart so that a volume that needs no lock pays no call. */
bool range_enter(struct range_claim *claim);
void range_leave(struct range_claim *claim);

/* True if it is held at once. Held or not, the claim must stay where it is until it is released. */
static inline bool range_claim(struct range_claim *claim, struct range_lock *lock, uint64_t offset,
                               uint64_t bytes, bool writing)
{
    claim->lock = lock->needed && bytes ? lock : NULL;
    claim->start = offset;
    claim->end = offset + bytes;
    claim->writing = writing;
    return !claim->lock || range_enter(claim);
}

/* For one that had to wait. */
bool range_is_held(const struct range_claim *claim);

static inline void range_release(struct range_claim *claim)
{
    if (claim->lock)
        range_leave(claim);
}
