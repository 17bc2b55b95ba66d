#include "initiator/tools/histogram.h"

#include <math.h>

#include "common/util.h"

enum { STEPS = 1 << HISTOGRAM_STEP_BITS };

void histogram_add(struct histogram *histogram, uint64_t ns)
{
    unsigned shift = 63 - HISTOGRAM_STEP_BITS - (unsigned)__builtin_clzll(ns | STEPS);
    histogram->buckets[(uint64_t)shift * STEPS + (ns >> shift)]++;
    histogram->count++;
    histogram->sum_ns += ns;
    histogram->max_ns = MAX(histogram->max_ns, ns);
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        into->buckets[i] += from->buckets[i];
    into->count += from->count;
    into->sum_ns += from->sum_ns;
    into->max_ns = MAX(into->max_ns, from->max_ns);
}

uint64_t histogram_quantile_ns(const struct histogram *histogram, double fraction)
{
    uint64_t rank = (uint64_t)ceil(fraction * (double)histogram->count), seen = 0;
    for (uint64_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        seen += histogram->buckets[i];
        if (seen && seen >= rank) {
            uint64_t shift = MAX(i / STEPS, 1) - 1;
            uint64_t top_ns = ((i - shift * STEPS + 1) << shift) - 1;
            return MIN(top_ns, histogram->max_ns);
        }
    }
    return 0;
}
