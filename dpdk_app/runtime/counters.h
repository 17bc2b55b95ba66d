#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "dpdk_app/runtime/limits.h"

enum io_counter {
    COUNT_READS,
    COUNT_READ_BYTES,
    COUNT_WRITES,
    COUNT_WRITTEN_BYTES,
    COUNT_OTHERS,
    COUNT_ERRORS,
    COUNT_MEDIA_ERRORS,
    IO_COUNTER_COUNT,
};

/* One core writes these; any may read them. */
struct io_counters {
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t values[IO_COUNTER_COUNT];
};

/* For its only writer. */
static inline void counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
    uint64_t before = atomic_load_explicit(counter, memory_order_relaxed);
    atomic_store_explicit(counter, before + amount, memory_order_relaxed);
}

static inline void io_count(struct io_counters *counters, enum io_counter which, uint64_t amount)
{
    counter_add(&counters->values[which], amount);
}

static inline void io_counters_add(uint64_t totals[IO_COUNTER_COUNT],
                                   const struct io_counters *counters)
{
    for (unsigned which = 0; which < IO_COUNTER_COUNT; which++)
        totals[which] += counters->values[which];
}

enum { TIMED_READ, TIMED_WRITE, TIMED_DISCARD, TIMED_KINDS };

struct io_times {
    _Atomic uint64_t count, sum_ns, least_ns, most_ns;
};

struct volume_times {
    alignas(CACHE_LINE_BYTES) struct io_times of[TIMED_KINDS];
    _Atomic uint64_t discarded_bytes;
};

static inline void io_time(struct io_times *times, uint64_t took_ns)
{
    if (took_ns > times->most_ns)
        times->most_ns = took_ns;
    if (took_ns < times->least_ns || !times->count)
        times->least_ns = took_ns;
    counter_add(&times->count, 1);
    counter_add(&times->sum_ns, took_ns);
}
