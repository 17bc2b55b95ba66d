/*
 * simulate FIRST_SEED COUNT [unlocked|blind]: hosts read, write and hang up over one small volume.
 * The last word takes a safeguard away, to show that the model notices.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/core/eal.h"
#include "tests/sim/host.h"

enum { HOST_COUNT = 3, BUSY_STEPS = 6000, MAX_DRAIN_STEPS = 200000 };

static struct host hosts[HOST_COUNT];

static void drain(void)
{
    for (unsigned steps = 0, idle = 0; idle < HOST_COUNT; steps++) {
        if (steps == MAX_DRAIN_STEPS)
            violation("a command never completed");
        world_step();
        idle = 0;
        for (unsigned i = 0; i < HOST_COUNT; i++) {
            host_receive(&hosts[i]);
            idle += host_idle(&hosts[i]);
        }
    }
}

static void simulate(uint64_t seed, bool unlocked)
{
    world_create(seed, HOST_COUNT);
    world.volume->lock.needed &= !unlocked;
    model_reset();
    for (unsigned i = 0; i < HOST_COUNT; i++) {
        hosts[i].index = i;
        host_connect(&hosts[i]);
    }
    for (unsigned step = 0; step < BUSY_STEPS; step++) {
        world_step();
        struct host *host = &hosts[random_below(HOST_COUNT)];
        host_receive(host);
        if (!random_below(4))
            host_submit(host);
        if (!random_below(300)) {
            host_disconnect(host, true);
            host_connect(host);
        }
    }
    drain();
    for (unsigned i = 0; i < HOST_COUNT; i++)
        host_disconnect(&hosts[i], false);
    world_settle();
    model_check_read(0, SIM_BLOCKS, world.disk, &model_floors);
    world_destroy();
}

int main(int argc, char **argv)
{
    struct failure why = {.text = "usage: simulate FIRST_SEED COUNT [unlocked|blind]"};
    if (argc < 3 || !eal_start(NULL, 0, &why))
        violation("%s", why.text);
    const char *control = argc > 3 ? argv[3] : "";
    world.blind = strcmp(control, "blind") == 0;
    uint64_t first = strtoull(argv[1], NULL, 10), count = strtoull(argv[2], NULL, 10);
    for (uint64_t seed = first; seed < first + count; seed++)
        simulate(seed, strcmp(control, "unlocked") == 0);
    printf("{\"reads\": %" PRIu64 ", \"writes\": %" PRIu64 ", \"failures\": %" PRIu64
           ", \"coalesced\": %" PRIu64 ", \"abandoned\": %" PRIu64 ", \"fenced\": %" PRIu64
           ", \"preemptions\": %" PRIu64 "}\n",
           host_totals.reads, host_totals.writes, host_totals.failures, host_totals.coalesced,
           host_totals.abandoned, world.fenced_probes, world.preemptions);
    return 0;
}
