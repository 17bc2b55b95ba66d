#include "tests/sim/world.h"

#include <inttypes.h>
#include <stdlib.h>

#include "dpdk_app/app/target.h"
#include "dpdk_app/pipeline/instances.h"
#include "initiator/tools/pattern.h"

struct world world;
enum sabotage sabotage;
struct listener sim_listener = {.family = AF_INET};

static uint64_t random_state;
static bool running[MAX_CORES];
static uint32_t stalled_steps[MAX_CORES];

uint32_t random_below(uint32_t limit)
{
    return scramble(++random_state) % limit;
}

void violation(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("seed %" PRIu64 ": ", world.seed);
    vprintf(format, arguments);
    printf("\n");
    va_end(arguments);
    (void)fflush(stdout);
    if (world.aborts)
        abort();
    _Exit(1);
}

struct tenant *world_add_host(const char *nqn, enum lane lane)
{
    struct failure why;
    struct tenant *tenant = tenant_create(nqn, &why);
    struct host_entry *host = tenant ? subsystem_note_host(world.subsystem, nqn, &why) : NULL;
    if (!host)
        violation("%s", why.text);
    host->tenant = tenant;
    tenant->lane = lane;
    struct table_change changes[] = {pdu_stage_lane_entry(tenant->number, tenant->lane),
                                     pdu_stage_coalescing_entry(tenant->number)};
    for (unsigned i = 0; i < core_count * ARRAY_LENGTH(changes); i++)
        table_change_apply(core_pipelines[i / ARRAY_LENGTH(changes)],
                           &changes[i % ARRAY_LENGTH(changes)]);
    return tenant;
}

static void note_opening(struct volume_change *change)
{
    if (change->why.code)
        violation("%s", change->why.text);
}

struct volume *world_add_volume(const struct driver *driver, const struct volume_settings *settings)
{
    struct volume_change change = {note_opening};
    struct volume *volume = volume_create(settings, &change.why);
    note_opening(&change);
    volume_open(volume, driver, settings, &change);
    return volume;
}

void world_create(uint64_t seed, unsigned host_count, struct world_shape shape)
{
    static const int cpus[] = {0, 1, 2};
    random_state = scramble(seed);
    world.seed = seed;
    world.now_ns = NS_PER_SECOND;
    world.trace = world.disk_error_odds = world.away_until_ns = 0;
    world.block_bytes = shape.block_bytes ?: random_below(2) ? 512 : 4096;
    unsigned data_cores = shape.data_cores ?: 1 + random_below(ARRAY_LENGTH(cpus));
    const struct driver *driver = shape.driver
                                      ?: random_below(2) ? &sim_memory_driver
                                                         : &sim_device_driver;
    world.outside_engine = shape.engine ? shape.engine == ENGINE_OUTSIDE : !random_below(3);
    struct failure why;
    struct volume_settings settings = {.name = "sim",
                                       .bytes = (uint64_t)SIM_BLOCKS * world.block_bytes,
                                       .block_bytes = world.block_bytes,
                                       .write_cache = true};
    bool made = target_create(cpus, data_cores, &why) &&
                (world.volume = world_add_volume(driver, &settings)) &&
                (world.subsystem = subsystem_create(SIM_NQN, "", "", &why)) &&
                subsystem_add_namespace(world.subsystem,
                                        (struct namespace_entry){1, world.volume, {1}, {1}}, &why);
    if (!made)
        violation("%s", why.text);
    world.volume->lock.needed &= sabotage != SABOTAGE_UNLOCKED;
    for (unsigned i = 0; i < host_count; i++) {
        char nqn[32];
        (void)snprintf(nqn, sizeof(nqn), "nqn.sim:%u", i);
        world_add_host(nqn, i ? LANE_THROUGHPUT : LANE_LATENCY);
    }
    listeners[0] = &sim_listener;
    world.subsystem->listener_overrides[0] = GIVEN;
    if (world.outside_engine)
        device_create();
    for (unsigned i = 0; i < core_count; i++) {
        stalled_steps[i] = 0;
        cores[i]->now_ns = world.now_ns;
    }
}

void world_settle(void)
{
    for (unsigned steps = 0; connections_count(); steps++) {
        if (steps > 1000000)
            violation("%u connections outlived their hosts", connections_count());
        world.now_ns += NS_PER_MS;
        world_step();
    }
}

void world_destroy(void)
{
    wires_destroy();
    if (world.outside_engine)
        device_destroy();
    target_destroy();
}

static bool run_core(unsigned index)
{
    running[index] = true;
    wires_notify(cores[index]);
    disk_complete(cores[index]);
    bool worked = core_step(cores[index], world.now_ns);
    running[index] = false;
    return worked;
}

static void run_a_core(void)
{
    unsigned index = random_below(core_count);
    if (!running[index] && !stalled_steps[index])
        run_core(index);
}

static bool move_surroundings(void)
{
    bool moved = wires_deliver() || disk_in_flight();
    disk_advance();
    if (world.outside_engine)
        device_step();
    return moved;
}

void world_preempt(void)
{
    world.preemptions++;
    run_a_core();
}

void world_step(void)
{
    world.now_ns += random_below(20 * NS_PER_US);
    for (unsigned i = 0; i < core_count; i++) {
        if (stalled_steps[i])
            stalled_steps[i]--;
        else if (!random_below(600))
            stalled_steps[i] = random_below(800);
    }
    move_surroundings();
    run_a_core();
}

bool world_step_calmly(void)
{
    world.now_ns += 20 * NS_PER_US;
    bool busy = move_surroundings();
    for (unsigned i = 0; i < core_count; i++)
        busy |= run_core(i);
    return busy;
}
