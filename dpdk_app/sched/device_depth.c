/* How much a device is given: more while commands are served promptly, and less when they queue. */
#include "dpdk_app/sched/device_depth.h"

#include "dpdk_app/runtime/core.h"
#include "dpdk_app/runtime/mechanisms.h"

enum { FIRST_DEPTH_BYTES = 512 * KIB, MIN_DEPTH_BYTES = DEVICE_COMMAND_COST_BYTES };
/* A command is slow past this many quarters of its service time, or this many deviations over. */
enum { URGENT_SLOW_QUARTERS = 8, OTHER_SLOW_QUARTERS = 16, SLOW_DEVIATIONS = 4 };
/* So fewer than one urgent command in a hundred is slow. */
enum { SHRINK_DIVISOR = 8, URGENT_GROWTH_DIVISOR = 1536 };
/* Depth also grows with time, by at most a quarter for each command, in case those are rare. */
#define GROWTH_TIME_NS (400 * NS_PER_MS)
/* A probe all but empties the device, to time a kind of command that is frequent but unknown. */
enum { SAMPLES_TO_KNOW = 8 };
#define FREQUENT_NS (10 * NS_PER_MS)
#define MAX_PROBE_NS (100 * NS_PER_MS)
#define PROBE_INTERVAL_NS (2 * NS_PER_SECOND)

static uint64_t bytes_of(const struct adaptive_depth *depth)
{
    return depth->bytes ?: FIRST_DEPTH_BYTES;
}

static uint64_t full_depth_bytes(void)
{
    return (uint64_t)DEVICE_FULL_DEPTH_BYTES * (core_count - 1);
}

/* NULL while one lane of one tenant has the device to itself. */
static struct adaptive_depth *depth_in_force(const struct device_load *device, uint64_t now_ns)
{
    if (!mechanism_is_on(MECHANISM_DEVICE_DEPTH) || now_ns >= device->contended_until_ns)
        return NULL;
    return (struct adaptive_depth *)(now_ns < device->latency_until_ns ? &device->beside_latency
                                                                       : &device->between_tenants);
}

uint64_t device_depth_bytes(const struct device_load *device, uint64_t now_ns)
{
    const struct adaptive_depth *depth = depth_in_force(device, now_ns);
    if (!depth)
        return full_depth_bytes();
    return now_ns < device->probe_until_ns ? MIN_DEPTH_BYTES : bytes_of(depth);
}

static void learn(struct device_load *device, struct service_time *time, int64_t sample_ns)
{
    unsigned count = MIN(time->sample_count + 1, 4 * SAMPLES_TO_KNOW);
    int64_t mean_ns = (int64_t)time->mean_ns, deviation_ns = (int64_t)time->deviation_ns;
    /* One stall must not pass for the device's nature. */
    int64_t error_ns = count > 1 ? MIN(sample_ns - mean_ns, 2 * mean_ns) : sample_ns;
    time->mean_ns = mean_ns + error_ns / count;
    if (count > 1)
        time->deviation_ns = deviation_ns + (MAX(error_ns, -error_ns) - deviation_ns) / count;
    time->sample_count = count;
    if (count == SAMPLES_TO_KNOW)
        device->probe_until_ns = 0;
}

static void adjust(struct adaptive_depth *depth, const struct device_command *command, bool slow,
                   uint64_t now_ns)
{
    uint64_t bytes = bytes_of(depth), since_ns = now_ns - MIN(now_ns, depth->changed_ns);
    if (slow && command->submitted_ns > depth->shrunk_ns) {
        bytes -= bytes / SHRINK_DIVISOR;
        depth->shrunk_ns = now_ns;
    } else if (!slow && command->ahead_bytes + command->bytes >= bytes / 2) {
        bytes += bytes * MIN(since_ns, GROWTH_TIME_NS / 4) / GROWTH_TIME_NS +
                 (command->urgent ? bytes / URGENT_GROWTH_DIVISOR : 0);
    }
    if (bytes != bytes_of(depth) || slow) {
        depth->bytes = MIN(MAX(bytes, MIN_DEPTH_BYTES), full_depth_bytes());
        depth->changed_ns = now_ns;
    }
}

void device_adapt(struct device_load *device, const struct device_command *command,
                  const struct core *core)
{
    if (!command->timed)
        return;
    unsigned size_class = 31 - __builtin_clz(2 * howmany(command->bytes, 4 * KIB) - 1);
    struct service_time *time = &device->service_times[command->writes][size_class];
    uint64_t now_ns = core->now_ns;
    uint64_t sample_ns = now_ns - command->submitted_ns;
    /* A time learnt in a bad spell would let a queue build for ever. */
    if (time->sample_count >= SAMPLES_TO_KNOW && sample_ns < time->mean_ns / 4)
        time->mean_ns -= time->mean_ns / 32;
    if (command->little_ahead)
        learn(device, time, (int64_t)sample_ns);

    struct adaptive_depth *depth = depth_in_force(device, now_ns);
    if (!depth || (depth == &device->beside_latency && !command->urgent))
        return;
    if (time->sample_count < SAMPLES_TO_KNOW) {
        if (now_ns < time->last_seen_ns + FREQUENT_NS && now_ns >= device->next_probe_ns) {
            device->next_probe_ns = now_ns + PROBE_INTERVAL_NS;
            device->probe_until_ns = now_ns + MAX_PROBE_NS;
        }
        time->last_seen_ns = now_ns;
        return;
    }
    uint64_t limit_ns =
        MAX(time->mean_ns * (command->urgent ? URGENT_SLOW_QUARTERS : OTHER_SLOW_QUARTERS) / 4,
            time->mean_ns + SLOW_DEVIATIONS * time->deviation_ns);
    /* It may have ended just after this core last looked, and the rest is not the device's doing.
     */
    bool slow = core->last_step_ns > command->submitted_ns + limit_ns;
    adjust(depth, command, slow && !command->little_ahead, now_ns);
}
