/*
 * A disk with a rate limit, as in a cloud, holds every command once its allowance is spent, however
 * shallow its queue. So when a device is seen to stall, it is given a little less than it managed.
 * If that does not help, it was no limit, and the pace is lifted.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Rates are cost in bytes for each second. As in device_load, any core may update these. */
struct device_pace {
    _Atomic uint64_t rate;         /* 0 while there is no pace */
    _Atomic uint64_t stalled_rate; /* what the device managed while it stalled */
    _Atomic uint64_t due_ns, ordinary_due_ns, retry_ns;
    atomic_uint calm_count, stalled_count; /* of epochs in a row */

    _Atomic uint64_t epoch_began_ns, done_bytes, stalled_ns, stall_ended_ns;
};

static inline bool device_pace_admits(const struct device_pace *pace, uint64_t now_ns)
{
    return !pace->rate || now_ns >= pace->due_ns;
}

/* False for a while after a pace did not help. */
static inline bool device_pace_may_help(const struct device_pace *pace, uint64_t now_ns)
{
    return now_ns >= pace->retry_ns;
}

void device_pace_charge(struct device_pace *pace, uint64_t cost_bytes, bool urgent,
                        uint64_t now_ns);
/* For a command that has ended. `stall_ns` is what it took beyond any that a queue explains. */
void device_pace_observe(struct device_pace *pace, uint64_t cost_bytes, uint64_t stall_ns,
                         uint64_t now_ns);
