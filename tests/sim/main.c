/*
 * simulate FIRST_SEED COUNT [depths|SABOTAGE]: hosts use one small volume, reset their controllers
 * and hang up, while the disk and the network fail. It prints how often each kind of event came.
 */
#include <inttypes.h>
#include <rte_log.h>
#include <stdlib.h>
#include <string.h>

#include "ports/eal.h"
#include "tests/sim/caps.h"
#include "tests/sim/host.h"

enum { BUSY_STEPS = 6000, MAX_DRAIN_STEPS = 200000, QUIET_STEPS = 200 };
#define MAX_PAUSE_NS (100 * NS_PER_MS)

static const char *const sabotage_names[SABOTAGE_COUNT] = {
    [SABOTAGE_NONE] = "",
    [SABOTAGE_UNLOCKED] = "unlocked",
    [SABOTAGE_BLIND] = "blind",
    [SABOTAGE_FORGETFUL] = "forgetful",
    [SABOTAGE_MUTE] = "mute",
    [SABOTAGE_ECHO] = "echo",
    [SABOTAGE_SWALLOWED] = "swallowed",
    [SABOTAGE_MISREPORTED] = "misreported",
    [SABOTAGE_NO_FLUSH] = "no-flush",
    [SABOTAGE_NO_FUA] = "no-fua",
    [SABOTAGE_HASTY] = "hasty",
    [SABOTAGE_NO_IOPS_CAP] = "no-iops-cap",
    [SABOTAGE_NO_BYTES_CAP] = "no-bytes-cap",
    [SABOTAGE_REFILLED] = "refilled",
};

static struct host hosts[HOST_COUNT];

/* Returns whether all hosts are idle. */
static bool step_and_listen(void)
{
    world_step();
    bool idle = true;
    for (unsigned i = 0; i < HOST_COUNT; i++) {
        host_receive(&hosts[i]);
        idle &= host_idle(&hosts[i]);
    }
    return idle;
}

static void drain(void)
{
    for (unsigned steps = 0; !step_and_listen(); steps++) {
        if (steps == MAX_DRAIN_STEPS)
            violation("a command never completed");
    }
}

static void begin(uint64_t seed, struct world_shape shape, bool with_faults)
{
    world_create(seed, HOST_COUNT, shape);
    model_reset();
    ledger_open();
    caps_choose(with_faults && !random_below(3));
    if (with_faults && random_below(2))
        world.disk_error_odds = 5 + random_below(60);
    for (unsigned i = 0; i < HOST_COUNT; i++) {
        hosts[i].index = i;
        host_connect(&hosts[i]);
    }
}

static void end(void)
{
    drain();
    /* A second completion may wait for a timer. */
    for (unsigned step = 0; step < QUIET_STEPS; step++) {
        world.now_ns += 100 * NS_PER_US;
        step_and_listen();
    }
    for (unsigned i = 0; i < HOST_COUNT; i++)
        host_disconnect(&hosts[i], false);
    world_settle();
    model_check_read(0, SIM_BLOCKS, world.disk, &model_floors);
    caps_check();
    world_destroy();
}

static void disrupt(struct host *host)
{
    if (random_below(3)) {
        host_disconnect(host, true);
        host_connect(host);
    } else {
        host_reset_controller(host);
    }
}

/* The volume is lost to another target, or only paused, or comes back in a new tenure. */
static void change_owner(bool comes_back)
{
    struct volume *volume = world.volume;
    if (!volume->device || (comes_back && volume->gate_state == GATE_OPEN))
        return;
    if (volume->gate_state == GATE_ELSEWHERE)
        world.away_until_ns = world.now_ns;
    enum gate_state state = comes_back        ? GATE_CHECKED
                            : random_below(2) ? GATE_WAITS
                                              : GATE_ELSEWHERE;
    volume->tenure += volume->gate_state >= GATE_WAITS;
    volume_set_gate(volume, state);
    if (state == GATE_ELSEWHERE)
        world.away_until_ns = UINT64_MAX;
    if (!comes_back)
        disk_lose_tenure();
}

static void simulate(uint64_t seed)
{
    begin(seed, (struct world_shape){0}, true);
    /* A host that gives commands up would never miss a lost one, so in some runs none does. */
    bool disruptive = random_below(5);
    for (unsigned step = 0; step < BUSY_STEPS; step++) {
        world_step();
        struct host *host = &hosts[random_below(HOST_COUNT)];
        host_receive(host);
        if (!random_below(4))
            host_submit(host);
        if (disruptive && !random_below(250))
            disrupt(host);
        if (!random_below(BUSY_STEPS))
            world.now_ns += random_below(MAX_PAUSE_NS);
        bool is_away = world.volume->gate_state >= GATE_WAITS;
        if (!random_below(is_away ? 200 : 2000))
            change_owner(is_away);
    }
    change_owner(true);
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

static void move_first_tenant(enum lane lane)
{
    tenant_by_number(1)->lane = lane;
    for (unsigned i = 0; i < 2; i++) { /* once to be noticed, and once to be forgotten */
        world.now_ns += LATENCY_ACTIVE_NS;
        for (unsigned step = 0; step < QUIET_STEPS; step++)
            world_step();
    }
}

/* A throughput tenant's depth beside a silent latency tenant; that one's; the first's without it.
 */
static void show_depths(uint64_t seed)
{
    begin(seed, (struct world_shape){1, 4096, &sim_device_driver, ENGINE_INSIDE}, false);
    drain();
    move_first_tenant(LANE_LATENCY);
    print_depth(&hosts[1]);
    print_depth(&hosts[0]);
    move_first_tenant(LANE_THROUGHPUT);
    print_depth(&hosts[1]);
    end();
}

static void print_totals(void)
{
    const struct {
        const char *name;
        uint64_t count;
    } totals[] = {
        {"reads", host_totals.reads},
        {"writes", host_totals.writes},
        {"zeroings", host_totals.zeroings},
        {"flushes", host_totals.flushes},
        {"refusals", host_totals.refusals},
        {"backend_errors", host_totals.backend_errors},
        {"partial_writes", world.partial_writes},
        {"coalesced", host_totals.coalesced},
        {"abandoned", host_totals.abandoned},
        {"connection_resets", host_totals.connection_resets},
        {"controller_resets", host_totals.controller_resets},
        {"sent_elsewhere", host_totals.sent_elsewhere},
        {"short_reads", world.short_reads},
        {"fenced", world.fenced_probes},
        {"preemptions", world.preemptions},
        {"held_by_iops", caps_totals.held_by_iops},
        {"held_by_bytes", caps_totals.held_by_bytes},
        {"engine_tagged", world.engine_totals[OUTSIDE_TAGGED_COMMANDS]},
        {"engine_lost_commands", world.engine_totals[OUTSIDE_UNANSWERED_COMMANDS]},
        {"engine_coalesced", world.engine_totals[OUTSIDE_COALESCED_RESPONSES]},
        {"engine_lost_windows", world.engine_totals[OUTSIDE_UNANSWERED_WINDOWS]},
    };
    printf("{");
    for (size_t i = 0; i < ARRAY_LENGTH(totals); i++)
        printf("\"%s\": %" PRIu64 ", ", totals[i].name, totals[i].count);
    printf("\"last_trace\": %" PRIu64 "}\n", world.trace);
}

int main(int argc, char **argv)
{
    const char *mode = argc > 3 ? argv[3] : "";
    bool depths = strcmp(mode, "depths") == 0;
    while (!depths && sabotage < SABOTAGE_COUNT && strcmp(mode, sabotage_names[sabotage]) != 0)
        sabotage++;
    struct failure why = {.text = "usage: simulate FIRST_SEED COUNT [depths|SABOTAGE]"};
    if (argc < 3 || sabotage == SABOTAGE_COUNT || !eal_start(&(struct eal_options){0}, &why))
        violation("%s", why.text);
    rte_log_set_global_level(RTE_LOG_ERR); /* or warnings about the low caps bury a failure */
    uint64_t first = strtoull(argv[1], NULL, 10), count = strtoull(argv[2], NULL, 10);
    if (depths) {
        show_depths(first);
        return 0;
    }
    for (uint64_t seed = first; seed < first + count; seed++)
        simulate(seed);
    print_totals();
    return 0;
}
