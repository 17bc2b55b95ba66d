/*
 * Counts how long each tenant has a core, and how long it waits for it. A turn is taken to last
 * until the core's next step, so no clock is read for this.
 */
#pragma once

#include <stdbool.h>

#include "dpdk_app/runtime/latency_histogram.h"

/* Of one tenant in one lane of one core, which alone writes them. */
struct lane_times {
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t served_ns;
    _Atomic uint64_t waited_ns;               /* with work to do, while others had the core */
    _Atomic uint64_t throttled_ns, device_ns; /* summed over commands */
    struct latency_histogram latency;
};

/* A share's part. */
struct turn_account {
    struct lane_times *times; /* NULL without a tenant */
    uint64_t waiting_since_ns;
};

/* A scheduler's part. */
struct turn_meter {
    struct turn_account *served; /* in the latest turn, until that is accounted for */
    bool worked;                 /* a turn that finds nothing is only polling */
    uint64_t started_ns;
    uint64_t busy_since_ns; /* 0 while idle */
    uint64_t wait_ns;       /* before the turn in progress; 0 between turns */
};

/* What woke it came during the latest turn, or else while the core was idle. */
static inline void turn_meter_wake(const struct turn_meter *meter, struct turn_account *account)
{
    account->waiting_since_ns = meter->started_ns;
}

/* Once in each step. `next` is NULL if there is no work. */
static inline void turn_meter_switch(struct turn_meter *meter, struct turn_account *next,
                                     uint64_t now_ns)
{
    if (meter->served) {
        meter->served->waiting_since_ns = now_ns;
        if (meter->worked)
            counter_add(&meter->served->times->served_ns, now_ns - meter->started_ns);
    }
    meter->served = next && next->times ? next : NULL;
    meter->busy_since_ns = next ? (meter->busy_since_ns ?: now_ns) : 0;
    meter->started_ns = now_ns;
    if (meter->served) {
        meter->wait_ns = now_ns - MAX(next->waiting_since_ns, meter->busy_since_ns);
        counter_add(&next->times->waited_ns, meter->wait_ns);
    }
}

static inline void turn_meter_finish(struct turn_meter *meter, bool worked)
{
    meter->worked = worked;
    meter->wait_ns = 0;
}

/* Its tenant may be gone by the next step. */
static inline void turn_meter_forget(struct turn_meter *meter, const struct turn_account *account)
{
    if (meter->served == account)
        meter->served = NULL;
}
