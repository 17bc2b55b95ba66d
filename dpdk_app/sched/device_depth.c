/* How much a device is given: more while commands are served promptly, and less when they queue. */
#include "dpdk_app/sched/device_depth.h"

#include "dpdk_app/runtime/core.h"
#include "dpdk_app/runtime/mechanisms.h"

enum { FIRST_DEPTH_BYTES = 512 * KIB, MIN_DEPTH_BYTES = DEVICE_COMMAND_COST_BYTES };
/*
 * A command is slow if it waits for this many quarters of a service time, or this many deviations.
 * Beside a latency tenant that is the least; it rises to the most where depth buys throughput.
 */
enum {
    LEAST_WAIT_QUARTERS = 4,
    MOST_WAIT_QUARTERS = 20,
    OTHER_WAIT_QUARTERS = 12,
    SLOW_DEVIATIONS = 4
};
enum { STALL_MULTIPLE = 4 }; /* of the time past which a command is slow */
/*
 * What one round trip takes from a depth if it is slow, and adds if not. So one urgent command in
 * fifty is slow, or one other in ten: any disk hiccups, and a rarer event would only follow that.
 */
enum {
    URGENT_SHRINK_DIVISOR = 8,
    URGENT_GROWTH_DIVISOR = 384,
    SHRINK_DIVISOR = 16,
    GROWTH_DIVISOR = 144
};
/* An urgent command after a pause counts for up to this many. */
enum { MAX_URGENT_WEIGHT = 12 };
#define URGENT_WEIGHT_NS (4 * NS_PER_MS)
/* A probe all but empties the device, to time a kind of command that is frequent but seldom alone.
 */
enum { SAMPLES_TO_KNOW = 8, SERVICES_PER_PROBE = 400 };
#define FREQUENT_NS (10 * NS_PER_MS)
#define MAX_PROBE_NS (100 * NS_PER_MS)
#define PROBE_INTERVAL_NS (500 * NS_PER_MS)
/* One span in so many, each of so many depths, has two thirds of the depth. */
enum { SPANS_PER_TRIAL = 8, DEPTHS_PER_SPAN = 12, GAIN_PERCENT = 106, ALL_VOTES = 1024 };

static uint64_t full_depth_bytes(void)
{
    return (uint64_t)DEVICE_FULL_DEPTH_BYTES * (core_count - 1);
}

void device_load_init(struct device_load *device)
{
    device->by_urgent_bytes = full_depth_bytes();
    device->by_others_bytes = device->between_tenants_bytes = FIRST_DEPTH_BYTES;
    for (unsigned core = 0; core < core_count; core++) {
        device->on_core[core].device = device;
        list_init(&device->on_core[core].backlogs);
    }
}

/* False while one lane of one tenant has the device to itself. */
static bool is_contended(const struct device_load *device, uint64_t now_ns)
{
    return now_ns < device->contended_until_ns && mechanism_is_on(MECHANISM_DEVICE_DEPTH);
}

static bool is_beside_latency(const struct device_load *device, uint64_t now_ns)
{
    return is_contended(device, now_ns) && now_ns < device->latency_until_ns;
}

static uint64_t usual_depth_bytes(const struct device_load *device, uint64_t now_ns)
{
    if (!is_beside_latency(device, now_ns))
        return device->between_tenants_bytes;
    return MIN(device->by_urgent_bytes, device->by_others_bytes);
}

uint64_t device_depth_bytes(const struct device_load *device, uint64_t now_ns)
{
    if (!is_contended(device, now_ns))
        return full_depth_bytes();
    if (now_ns < device->probe_until_ns)
        return MIN_DEPTH_BYTES;
    uint64_t bytes = usual_depth_bytes(device, now_ns);
    bool is_trial = is_beside_latency(device, now_ns) &&
                    device->trial.span_number % SPANS_PER_TRIAL == SPANS_PER_TRIAL - 1;
    return is_trial ? bytes * 2 / 3 : bytes;
}

struct device_pace *device_pace_in_force(struct device_load *device, uint64_t now_ns)
{
    return is_beside_latency(device, now_ns) && mechanism_is_on(MECHANISM_DEVICE_PACE)
               ? &device->pace
               : NULL;
}

/* ---- What the device does when it is left alone ---- */

static void learn(struct device_load *device, struct service_time *time, int64_t sample_ns,
                  uint64_t now_ns)
{
    unsigned count = MIN(time->sample_count + 1, 2 * SAMPLES_TO_KNOW);
    int64_t mean_ns = (int64_t)time->mean_ns, deviation_ns = (int64_t)time->deviation_ns;
    /* One stall must not pass for the device's nature. */
    int64_t error_ns = count > 1 ? MIN(sample_ns - mean_ns, 2 * mean_ns) : sample_ns;
    time->mean_ns = mean_ns + error_ns / count;
    if (count > 1)
        time->deviation_ns = deviation_ns + (MAX(error_ns, -error_ns) - deviation_ns) / count;
    time->sample_count = count;
    if (++time->fresh_count < SAMPLES_TO_KNOW)
        return;
    time->fresh_count = 0;
    if (now_ns >= time->stale_ns)
        device->probe_until_ns = 0;
    time->stale_ns = now_ns + MAX(PROBE_INTERVAL_NS, SERVICES_PER_PROBE * time->mean_ns);
}

/* Some disks answer a whole batch at once, so what came just behind it counts too. */
static bool was_alone(const struct device_load *device, const struct device_command *command)
{
    uint64_t little_bytes = device_cost_bytes(command) * (core_count - 1);
    return command->ahead_bytes <= little_bytes &&
           device->entered_bytes - command->entered_bytes <= 2 * little_bytes;
}

static void ask_for_probe(struct device_load *device, struct service_time *time, uint64_t now_ns)
{
    if (now_ns < time->last_seen_ns + FREQUENT_NS && now_ns >= device->next_probe_ns) {
        device->next_probe_ns = now_ns + PROBE_INTERVAL_NS;
        device->probe_until_ns = now_ns + MAX_PROBE_NS;
    }
    time->last_seen_ns = now_ns;
}

/* ---- What depth buys ---- */

static void advance_trial(struct depth_trial *trial, uint64_t cost_bytes, bool queued,
                          uint64_t depth_bytes, uint64_t now_ns)
{
    if (queued)
        trial->queued_bytes += cost_bytes;
    if (atomic_fetch_add(&trial->span_bytes, cost_bytes) + cost_bytes <
        DEPTHS_PER_SPAN * MAX(depth_bytes, cost_bytes))
        return;
    uint64_t took_ns = now_ns - MIN(now_ns, atomic_exchange(&trial->span_began_ns, now_ns));
    uint64_t bytes = atomic_exchange(&trial->span_bytes, 0),
             rate = bytes * NS_PER_MS / MAX(took_ns, 1);
    bool mostly_queued = atomic_exchange(&trial->queued_bytes, 0) > bytes / 2;
    if (++trial->span_number % SPANS_PER_TRIAL == 0) {
        /* A gain without a queue needs no waiting. With one command there is no less to try. */
        bool gains =
            depth_bytes <= cost_bytes || (trial->last_rate * 100 > rate * GAIN_PERCENT &&
                                          (mostly_queued || depth_bytes * 2 / 3 <= cost_bytes));
        trial->gain_votes += (gains * ALL_VOTES - trial->gain_votes) / 8;
    }
    trial->last_rate = rate;
}

/* On a noisy disk, chance alone wins a quarter of the votes. */
static unsigned wait_quarters(const struct depth_trial *trial)
{
    int share = MIN(MAX(trial->gain_votes - ALL_VOTES / 4, 0) * 3, ALL_VOTES);
    return LEAST_WAIT_QUARTERS + (MOST_WAIT_QUARTERS - LEAST_WAIT_QUARTERS) * share / ALL_VOTES;
}

/* ---- Following the queue ---- */

static uint64_t slow_after_ns(const struct device_load *device,
                              const struct device_command *command, const struct service_time *time,
                              uint64_t now_ns)
{
    uint64_t unit_ns = time->mean_ns, quarters = OTHER_WAIT_QUARTERS;
    if (is_beside_latency(device, now_ns)) {
        quarters = wait_quarters(&device->trial);
        /* Another's command shows what a short read would have waited. */
        const struct service_time *shortest = &device->service_times[false][0];
        if (!command->urgent)
            unit_ns =
                shortest->sample_count >= SAMPLES_TO_KNOW
                    ? shortest->mean_ns
                    : unit_ns * (DEVICE_COMMAND_COST_BYTES + 4 * KIB) / device_cost_bytes(command);
    }
    return time->mean_ns + MAX(unit_ns * quarters / 4, SLOW_DEVIATIONS * time->deviation_ns);
}

static void adjust(struct device_load *device, const struct device_command *command, bool slow,
                   uint64_t now_ns)
{
    _Atomic uint64_t *depth = is_beside_latency(device, now_ns) ? &device->by_others_bytes
                                                                : &device->between_tenants_bytes;
    uint64_t cost_bytes = device_cost_bytes(command), growth_bytes = cost_bytes / GROWTH_DIVISOR;
    uint64_t shrunk_bytes = *depth - MIN(*depth, cost_bytes / SHRINK_DIVISOR);
    if (command->urgent) {
        uint64_t since_ns = now_ns - MIN(now_ns, atomic_exchange(&device->urgent_ns, now_ns));
        uint64_t usual_bytes = usual_depth_bytes(device, now_ns);
        depth = &device->by_urgent_bytes;
        growth_bytes = *depth * MIN(1 + since_ns / URGENT_WEIGHT_NS, MAX_URGENT_WEIGHT) /
                       URGENT_GROWTH_DIVISOR;
        shrunk_bytes = usual_bytes - usual_bytes / URGENT_SHRINK_DIVISOR;
    }
    if (slow)
        *depth = MAX(shrunk_bytes, MIN_DEPTH_BYTES);
    else if (command->ahead_bytes + cost_bytes >= *depth / 2)
        *depth = MIN(*depth + growth_bytes, full_depth_bytes());
}

void device_adapt(struct device_load *device, const struct device_command *command,
                  const struct core *core)
{
    if (!command->timed)
        return;
    unsigned size_class = 31 - __builtin_clz(2 * howmany(command->bytes, 4 * KIB) - 1);
    struct service_time *time = &device->service_times[command->writes][size_class];
    uint64_t now_ns = core->now_ns, sample_ns = now_ns - command->submitted_ns;
    bool known = time->sample_count >= SAMPLES_TO_KNOW, alone = was_alone(device, command);
    /* A time learnt in a bad spell would let a queue build for ever. */
    if (known && sample_ns < time->mean_ns / 4)
        time->mean_ns -= time->mean_ns / 32;
    if (now_ns >= time->stale_ns && is_contended(device, now_ns))
        ask_for_probe(device, time, now_ns);
    if (!known || !is_contended(device, now_ns)) {
        if (alone)
            learn(device, time, (int64_t)sample_ns, now_ns);
        return;
    }
    /* It may have ended just after this core last looked, and the rest is not the device's doing.
     */
    uint64_t took_ns = core->last_step_ns - MIN(core->last_step_ns, command->submitted_ns);
    uint64_t limit_ns = slow_after_ns(device, command, time, now_ns);
    bool stalled = took_ns > (alone ? 2 * time->mean_ns + SLOW_DEVIATIONS * time->deviation_ns
                                    : STALL_MULTIPLE * limit_ns);
    struct device_pace *pace = device_pace_in_force(device, now_ns);
    if (alone && !(stalled && pace && device_pace_may_help(pace, now_ns)))
        learn(device, time, (int64_t)sample_ns, now_ns);
    if (pace)
        device_pace_observe(pace, device_cost_bytes(command), stalled ? took_ns - time->mean_ns : 0,
                            now_ns);
    if (now_ns < device->probe_until_ns && !command->urgent)
        return;
    if (is_beside_latency(device, now_ns))
        advance_trial(&device->trial, device_cost_bytes(command), took_ns > time->mean_ns * 9 / 8,
                      usual_depth_bytes(device, now_ns), now_ns);
    adjust(device, command, took_ns > limit_ns && !alone, now_ns);
}
