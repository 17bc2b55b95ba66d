/* ranges SEED: random claims on a range lock, each checked against a plain list of all of them. */
#include <stdio.h>
#include <stdlib.h>

#include "dpdk_app/backend/range_lock.h"
#include "initiator/tools/pattern.h"

enum { CLAIMS = 24, STEPS = 100000 };

static struct range_lock lock;
static struct range_claim claims[CLAIMS];
static unsigned came[CLAIMS]; /* the step, or 0 while it is free */
static uint64_t seed;

static uint64_t random_below(uint64_t limit)
{
    return scramble(++seed) % limit;
}

static bool should_hold(unsigned index)
{
    const struct range_claim *own = &claims[index];
    for (unsigned i = 0; i < CLAIMS; i++) {
        if (came[i] && came[i] < came[index] && (own->writing || claims[i].writing) &&
            claims[i].start < own->end && own->start < claims[i].end)
            return false;
    }
    return true;
}

/* Near the edges of megabytes, of which many share a bucket. */
static bool claim_at_random(struct range_claim *claim)
{
    static const uint64_t lengths[] = {
        512, 512, 4096, 4096, MIB, MIB + 512, (uint64_t)3 * MIB, (uint64_t)70 * MIB};
    uint64_t offset = (1 + random_below(3) + RANGE_BUCKETS * random_below(6)) * MIB +
                      random_below(8) * 512 - 2048;
    return range_claim(claim, &lock, offset, lengths[random_below(ARRAY_LENGTH(lengths))],
                       !random_below(3));
}

int main(int argc, char **argv)
{
    seed = scramble(argc > 1 ? strtoull(argv[1], NULL, 10) : 0);
    range_lock_init(&lock, true);
    unsigned counts[2] = {0}, wrong_count = 0;
    for (unsigned step = 1; step <= STEPS; step++) {
        unsigned index = random_below(CLAIMS);
        if (came[index]) {
            range_release(&claims[index]);
            came[index] = 0;
        } else {
            came[index] = step;
            bool held = claim_at_random(&claims[index]);
            wrong_count += held != should_hold(index);
            counts[held]++;
        }
        for (unsigned i = 0; i < CLAIMS; i++)
            wrong_count += came[i] && range_is_held(&claims[i]) != should_hold(i);
    }
    printf("%u %u %u\n", counts[true], counts[false], wrong_count);
    return 0;
}
