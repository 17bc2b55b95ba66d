#include "dpdk_app/sched/device_pace.h"

#include "common/util.h"

#define EPOCH_NS (100 * NS_PER_MS)
/* So a device that only pauses now and then can make up for it, which a limited one cannot. */
#define CATCH_UP_NS (50 * NS_PER_MS)
#define RETRY_NS (10 * NS_PER_SECOND)
/* Stalls for so much of so many epochs in a row start a pace. Far less lowers one. */
enum { STARTING_PERCENT = 5, LOWERING_PERCENT = 1, STARTING_EPOCHS = 3 };
/* Of what it managed. Under the third, the pace is lifted; over the last, it has lapsed. */
enum { FIRST_PERCENT = 90, STEP_PERCENT = 6, LEAST_PERCENT = 72, LAPSED_PERCENT = 400 };
/* However many urgent commands there are, the others keep one part in so many. */
enum { ORDINARY_DIVISOR = 4 };

void device_pace_charge(struct device_pace *pace, uint64_t cost_bytes, bool urgent, uint64_t now_ns)
{
    uint64_t rate = pace->rate;
    if (!rate)
        return;
    uint64_t cost_ns = cost_bytes * NS_PER_SECOND / rate, due_ns = pace->due_ns;
    due_ns = MAX(due_ns, now_ns - MIN(now_ns, CATCH_UP_NS)) + cost_ns;
    if (!urgent)
        pace->ordinary_due_ns = MAX(due_ns, now_ns) + (ORDINARY_DIVISOR - 1) * cost_ns;
    pace->due_ns = MIN(due_ns, pace->ordinary_due_ns);
}

static uint64_t next_rate(struct device_pace *pace, uint64_t managed, uint64_t stalled_percent,
                          uint64_t now_ns)
{
    uint64_t rate = pace->rate;
    if (!rate) {
        bool stalled = stalled_percent >= STARTING_PERCENT && device_pace_may_help(pace, now_ns);
        pace->stalled_count = stalled ? pace->stalled_count + 1 : 0;
        if (pace->stalled_count < STARTING_EPOCHS)
            return 0;
    } else if (stalled_percent < LOWERING_PERCENT) {
        /* Slowly at first, as the limit is near; then faster, as it may have gone. */
        rate += rate * ++pace->calm_count / 1000;
        pace->stalled_count = 0;
        return rate * 100 > pace->stalled_rate * LAPSED_PERCENT ? 0 : rate;
    } else {
        /* Only a device that stays well behind has a lower limit. Chance must not ratchet it. */
        bool behind = managed * 100 < rate * LEAST_PERCENT && stalled_percent >= STARTING_PERCENT;
        pace->stalled_count = behind ? pace->stalled_count + 1 : 0;
    }
    pace->calm_count = 0;
    pace->due_ns = now_ns;
    if (pace->stalled_count == STARTING_EPOCHS || managed > pace->stalled_rate) {
        pace->stalled_count = 0;
        pace->stalled_rate = managed;
        return managed * FIRST_PERCENT / 100;
    }
    rate -= rate * STEP_PERCENT / 100;
    if (rate * 100 >= pace->stalled_rate * LEAST_PERCENT)
        return rate;
    pace->retry_ns = now_ns + RETRY_NS;
    return 0;
}

void device_pace_observe(struct device_pace *pace, uint64_t cost_bytes, uint64_t stall_ns,
                         uint64_t now_ns)
{
    pace->done_bytes += cost_bytes;
    if (stall_ns) { /* commands that one stall held count once */
        uint64_t since_ns = now_ns - MIN(now_ns, pace->stall_ended_ns);
        pace->stalled_ns += MIN(stall_ns, since_ns);
        pace->stall_ended_ns = now_ns;
    }
    uint64_t began_ns = pace->epoch_began_ns;
    if (now_ns < began_ns + EPOCH_NS ||
        !atomic_compare_exchange_strong(&pace->epoch_began_ns, &began_ns, now_ns))
        return;
    uint64_t took_ns = now_ns - began_ns;
    uint64_t managed = atomic_exchange(&pace->done_bytes, 0) * 1000 / (took_ns / NS_PER_MS);
    uint64_t stalled_percent = atomic_exchange(&pace->stalled_ns, 0) * 100 / took_ns;
    /* An epoch with a pause or a hang in it says nothing of a rate. */
    if (took_ns < 3 * EPOCH_NS)
        pace->rate = next_rate(pace, managed, stalled_percent, now_ns);
}
