#pragma once

#include "dpdk_app/runtime/counters.h"

/* Bucket n holds what took at most 2^n µs and fits no earlier one. The last has no bound. */
enum { LATENCY_BUCKETS = 27 };

/* One core writes it; any may read it. */
struct latency_histogram {
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t sum_ns;
    _Atomic uint64_t counts[LATENCY_BUCKETS];
};

static inline void latency_record(struct latency_histogram *histogram, uint64_t latency_ns)
{
    unsigned bucket =
        latency_ns <= NS_PER_US ? 0 : 64 - __builtin_clzll((latency_ns - 1) / NS_PER_US);
    counter_add(&histogram->sum_ns, latency_ns);
    counter_add(&histogram->counts[MIN(bucket, LATENCY_BUCKETS - 1U)], 1);
}
