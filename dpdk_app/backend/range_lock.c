#include "dpdk_app/backend/range_lock.h"

#include "common/memory.h"
#include "common/util.h"

enum { GRANULE_SHIFT = 12 };

bool range_lock_init(struct range_lock *lock, uint32_t stripe_count, bool needed)
{
    *lock = (struct range_lock){memory_reserve(stripe_count * sizeof(struct stripe)), stripe_count,
                                needed};
    return lock->stripes != NULL;
}

void range_lock_destroy(struct range_lock *lock)
{
    memory_release(lock->stripes, lock->stripe_count * sizeof(struct stripe));
}

struct range_claim range_claim(struct range_lock *lock, uint64_t offset, uint64_t bytes,
                               bool writing)
{
    uint64_t first = offset >> GRANULE_SHIFT;
    uint64_t count = bytes ? ((offset + bytes - 1) >> GRANULE_SHIFT) - first + 1 : 0;
    return (struct range_claim){.lock = lock,
                                .first = first & (lock->stripe_count - 1),
                                .count = MIN(count, lock->stripe_count),
                                .writing = writing};
}

/* A claim's stripes in table order: any that wrap past the end come first. */
static struct stripe *nth_stripe(const struct range_claim *claim, uint32_t n)
{
    uint32_t end = claim->first + claim->count;
    uint32_t wrapped = end > claim->lock->stripe_count ? end - claim->lock->stripe_count : 0;
    return &claim->lock->stripes[n < wrapped ? n : claim->first + n - wrapped];
}

bool range_acquire(struct range_claim *claim)
{
    if (!claim->lock->needed)
        return true;
    for (; claim->held_count < claim->count; claim->held_count++) {
        struct stripe *stripe = nth_stripe(claim, claim->held_count);
        if (!claim->has_ticket) {
            claim->ticket = stripe->next_ticket++;
            claim->has_ticket = true;
        }
        if ((claim->writing ? stripe->write_turn : stripe->read_turn) != claim->ticket)
            return false;
        if (!claim->writing)
            stripe->read_turn++;
        claim->has_ticket = false;
    }
    return true;
}

bool range_try_read(struct range_claim *claim)
{
    for (; claim->held_count < claim->count; claim->held_count++) {
        struct stripe *stripe = nth_stripe(claim, claim->held_count);
        unsigned turn = stripe->read_turn;
        if (!atomic_compare_exchange_strong(&stripe->next_ticket, &turn, turn + 1)) {
            range_release(claim);
            return false;
        }
        stripe->read_turn++;
    }
    return true;
}

void range_release(struct range_claim *claim)
{
    for (uint32_t n = 0; n < claim->held_count; n++) {
        struct stripe *stripe = nth_stripe(claim, n);
        if (claim->writing)
            stripe->read_turn++;
        stripe->write_turn++;
    }
    claim->held_count = 0;
}

uint64_t range_last_epoch(const struct range_claim *claim)
{
    uint64_t epoch = 0;
    for (uint32_t n = 0; n < claim->count; n++)
        epoch = MAX(epoch, nth_stripe(claim, n)->write_epoch);
    return epoch;
}

void range_stamp(const struct range_claim *claim, uint64_t epoch)
{
    for (uint32_t n = 0; n < claim->count; n++)
        nth_stripe(claim, n)->write_epoch = epoch;
}
