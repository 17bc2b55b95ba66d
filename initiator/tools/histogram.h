/* Latencies in nanoseconds, kept to within 1%. */
#pragma once

#include <stdint.h>

enum {
    HISTOGRAM_STEP_BITS = 7,
    HISTOGRAM_BUCKETS = (65 - HISTOGRAM_STEP_BITS) << HISTOGRAM_STEP_BITS
};

struct histogram {
    uint64_t count, sum_ns, max_ns;
    uint64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *histogram, uint64_t ns);
void histogram_merge(struct histogram *into, const struct histogram *from);
/* The value that `fraction` of the samples do not exceed; 0 if there are none. */
uint64_t histogram_quantile_ns(const struct histogram *histogram, double fraction);
