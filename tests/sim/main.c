/*
 * simulate FIRST_SEED COUNT [unlocked|blind|depths|engine]: hosts read, write and hang up over one
 * small volume. The first two words each take a safeguard away, to show that the model notices.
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

static void begin(uint64_t seed, struct world_shape shape)
{
    world_create(seed, HOST_COUNT, shape);
    model_reset();
    for (unsigned i = 0; i < HOST_COUNT; i++) {
        hosts[i].index = i;
        host_connect(&hosts[i]);
    }
}

static void end(void)
{
    drain();
    for (unsigned i = 0; i < HOST_COUNT; i++)
        host_disconnect(&hosts[i], false);
    world_settle();
    model_check_read(0, SIM_BLOCKS, world.disk, &model_floors);
    world_destroy();
}

static void simulate(uint64_t seed, bool unlocked)
{
    begin(seed, (struct world_shape){0});
    world.volume->lock.needed &= !unlocked;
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
    end();
}

/* Prints how many of a host's 128 KiB reads a device that has stopped is given. */
static void print_depth(struct host *host)
{
    host_read(host, HOST_DEPTH, 32);
    world.disk_frozen = true;
    for (unsigned step = 0; step < BUSY_STEPS; step++)
        world_step();
    printf("%u\n", disk_in_flight());
    world.disk_frozen = false;
    drain();
}

/* A throughput tenant's depth, the latency tenant's, then the first's again, soon and late. */
static void show_depths(uint64_t seed)
{
    begin(seed, (struct world_shape){1, 4096, sim_device_open});
    drain();
    world.now_ns += LATENCY_ACTIVE_NS;
    print_depth(&hosts[1]);
    print_depth(&hosts[0]);
    print_depth(&hosts[1]);
    world.now_ns += LATENCY_ACTIVE_NS;
    print_depth(&hosts[1]);
    end();
}

int main(int argc, char **argv)
{
    struct failure why = {.text =
                              "usage: simulate FIRST_SEED COUNT [unlocked|blind|depths|engine]"};
    if (argc < 3 || !eal_start(&(struct eal_options){0}, &why))
        violation("%s", why.text);
    const char *control = argc > 3 ? argv[3] : "";
    world.blind = strcmp(control, "blind") == 0;
    world.outside_engine = strcmp(control, "engine") == 0;
    uint64_t first = strtoull(argv[1], NULL, 10), count = strtoull(argv[2], NULL, 10);
    if (strcmp(control, "depths") == 0) {
        show_depths(first);
        return 0;
    }
    for (uint64_t seed = first; seed < first + count; seed++)
        simulate(seed, strcmp(control, "unlocked") == 0);
    for (unsigned i = 0; world.outside_engine && i < OUTSIDE_COUNTER_COUNT; i++)
        (void)fprintf(stderr, "%" PRIu64 "\n", world.engine_totals[i]);
    printf("{\"reads\": %" PRIu64 ", \"writes\": %" PRIu64 ", \"failures\": %" PRIu64
           ", \"coalesced\": %" PRIu64 ", \"abandoned\": %" PRIu64 ", \"fenced\": %" PRIu64
           ", \"preemptions\": %" PRIu64 "}\n",
           host_totals.reads, host_totals.writes, host_totals.failures, host_totals.coalesced,
           host_totals.abandoned, world.fenced_probes, world.preemptions);
    return 0;
}
