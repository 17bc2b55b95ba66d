#include "dpdk_app/backend/range_lock.h"

#define ALL_BUCKETS UINT64_MAX
#define EACH_BUCKET(bucket, lock, bitmap)                                                        \
    for (uint64_t rest = (bitmap); rest && ((bucket) = &(lock)->buckets[__builtin_ctzll(rest)]); \
         rest &= rest - 1)

void range_lock_init(struct range_lock *lock, bool needed)
{
    *lock = (struct range_lock){.needed = needed};
    list_init(&lock->wide_places);
    for (unsigned i = 0; i < RANGE_BUCKETS; i++)
        list_init(&lock->buckets[i].places);
}

/* Locks them in order, so claims cannot deadlock, and have the same order in every bucket. */
static uint64_t lock_buckets(const struct range_claim *claim)
{
    uint64_t first = claim->start / MIB, last = (claim->end - 1) / MIB;
    uint64_t bitmap = last - first > 1 ? ALL_BUCKETS
                                       : UINT64_C(1) << first % RANGE_BUCKETS |
                                             UINT64_C(1) << last % RANGE_BUCKETS;
    struct range_bucket *bucket;
    EACH_BUCKET (bucket, claim->lock, bitmap)
        rte_spinlock_lock(&bucket->lock);
    return bitmap;
}

static void unlock_buckets(struct range_lock *lock, uint64_t bitmap)
{
    struct range_bucket *bucket;
    EACH_BUCKET (bucket, lock, bitmap)
        rte_spinlock_unlock(&bucket->lock);
}

/* Looks at those before the claim itself, and before the wide claim with that count. */
static bool meets_earlier(const struct range_claim *claim, const struct list *places,
                          uint64_t wide_count)
{
    LIST_EACH (place, places, struct range_place, link) {
        const struct range_claim *other = place->claim;
        if (other == claim || other->wide_count >= wide_count)
            break;
        if ((claim->writing || other->writing) && other->start < claim->end &&
            claim->start < other->end)
            return true;
    }
    return false;
}

static bool is_first(const struct range_claim *claim, uint64_t bitmap)
{
    struct range_bucket *bucket;
    EACH_BUCKET (bucket, claim->lock, bitmap) {
        if ((claim->writing || bucket->writer_count) &&
            meets_earlier(claim, &bucket->places, claim->wide_count + (bitmap != ALL_BUCKETS)))
            return false;
    }
    return !meets_earlier(claim, &claim->lock->wide_places, claim->wide_count + 1);
}

bool range_enter(struct range_claim *claim)
{
    struct range_lock *lock = claim->lock;
    struct range_place *place = claim->places;
    struct range_bucket *bucket;
    uint64_t bitmap = lock_buckets(claim);
    place[0] = place[1] = (struct range_place){.claim = claim};
    if (bitmap == ALL_BUCKETS) {
        lock->wide_count++;
        list_append(&lock->wide_places, &place->link);
    } else {
        EACH_BUCKET (bucket, lock, bitmap) {
            bucket->writer_count += claim->writing;
            list_append(&bucket->places, &place++->link);
        }
    }
    claim->wide_count = lock->wide_count;
    bool held = is_first(claim, bitmap);
    unlock_buckets(lock, bitmap);
    return held;
}

bool range_is_held(const struct range_claim *claim)
{
    uint64_t bitmap = lock_buckets(claim);
    bool held = is_first(claim, bitmap);
    unlock_buckets(claim->lock, bitmap);
    return held;
}

void range_leave(struct range_claim *claim)
{
    struct range_bucket *bucket;
    uint64_t bitmap = lock_buckets(claim);
    list_remove(&claim->places[0].link);
    list_remove(&claim->places[1].link);
    EACH_BUCKET (bucket, claim->lock, bitmap == ALL_BUCKETS ? 0 : bitmap)
        bucket->writer_count -= claim->writing;
    unlock_buckets(claim->lock, bitmap);
}
