/*
 * tenants < SCENARIO: closed-loop clients on the direct path of the real target, on a simulated
 * clock. Each core has its own time, which copies advance. tests/support/scenario.py describes the
 * JSON. It prints what each load got in each phase.
 */
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "dpdk_app/app/target.h"
#include "dpdk_app/pipeline/instances.h"
#include "dpdk_app/pipeline/pdu_stage.h"
#include "dpdk_app/transport/shm/grant.h"
#include "initiator/tools/histogram.h"
#include "initiator/tools/pattern.h"
#include "ports/eal.h"
#include "tests/sim/world.h"

enum { STEP_NS = 1000, IDLE_STEP_NS = 5000, COPY_BYTES_PER_NS = 4, REFILL_NS = 30000 };
enum { MAX_CLIENTS = 64, REGION_BYTES = 2 * MIB };

static struct client {
    json_t *load;
    struct histogram *latency;
    struct region_header *header;
    uint32_t submitted, reaped, depth, free_count;
    uint64_t block_count, interval_ns, next_ns, started_ns[RING_ENTRIES];
    uint16_t free_cids[RING_ENTRIES];
} clients[MAX_CLIENTS];
static unsigned client_count;
static uint64_t clocks_ns[MAX_CORES];
static struct failure why;

static void check(bool good)
{
    if (!good) {
        (void)fprintf(stderr, "%s\n", why.text);
        _Exit(1);
    }
}

static json_int_t number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static json_int_t in_phase(const json_t *object, const char *key, size_t phase)
{
    const json_t *list = json_object_get(object, key);
    return json_integer_value(json_array_get(list, MIN(phase, json_array_size(list) - 1)));
}

static void timed_submit(struct backend_io *io, struct backend_core *core)
{
    clocks_ns[core->core->index] += io->bytes / COPY_BYTES_PER_NS;
    io->done(io, 0);
}

static bool attach_timed(struct volume *volume, const struct volume_settings *settings,
                         struct failure *failure)
{
    static struct backend timed;
    check(null_driver.attach(volume, settings, failure));
    timed = *volume->backend;
    timed.submit = timed_submit;
    volume->backend = &timed;
    return true;
}

static struct subsystem *add_volume(const json_t *given)
{
    struct volume_settings settings = {
        json_string_value(json_object_get(given, "nqn")), number(given, "size"), 4 * KIB,
        .delay = {number(given, "channels"), number(given, "service_us") * NS_PER_US,
                  number(given, "service_us") * NS_PER_US, (uint64_t)256 * MIB,
                  number(given, "write_penalty_us") * NS_PER_US, number(given, "limit_iops"),
                  number(given, "limit_bandwidth"), number(given, "limit_period_us") * NS_PER_US},
        .device = json_string_value(json_object_get(given, "device"))};
    static const struct driver timed_driver = {attach_timed};
    struct volume *volume =
        world_add_volume(settings.device ? &delay_driver : &timed_driver, &settings);
    struct subsystem *subsystem = subsystem_create(settings.name, "", "", &why);
    struct namespace_entry entry = {1, volume};
    uuid_generate_random(entry.uuid);
    uuid_generate_random(entry.nguid);
    check(volume && subsystem && subsystem_add_namespace(subsystem, entry, &why));
    return subsystem;
}

static void add_tenant(const json_t *given)
{
    struct tenant *tenant = tenant_create(json_string_value(json_object_get(given, "name")), &why);
    check(tenant);
    tenant->lane = number(given, "lane");
    tenant->standing.weight = number(given, "weight");
    struct table_change change = pdu_stage_lane_entry(tenant->number, tenant->lane);
    for (unsigned i = 0; i < core_count; i++)
        table_change_apply(core_pipelines[i], &change);
}

static void add_client(json_t *load, struct histogram *latency)
{
    int ends[2], region = memfd_create("region", MFD_ALLOW_SEALING);
    check(client_count < MAX_CLIENTS && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 &&
          ftruncate(region, REGION_BYTES) == 0 && fcntl(region, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    struct grant_terms terms = {subsystem_by_nqn(json_string_value(json_object_get(load, "nqn"))),
                                tenant_by_name(json_string_value(json_object_get(load, "tenant"))),
                                .paths = 1U << LOCAL_DIRECT};
    check(grant_create(terms, "", (int[]){region, eventfd(0, 0), ends[0]}, UINT64_MAX, &why));
    struct region_header *header =
        mmap(NULL, REGION_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, region, 0);
    struct client *client = &clients[client_count++];
    *client = (struct client){load, latency, header};
    client->interval_ns = number(load, "interval_us") * NS_PER_US;
    client->block_count = subsystem_namespace(terms.subsystem, 1)->volume->bytes / 4 / KIB;
    for (; client->free_count < RING_ENTRIES; client->free_count++)
        client->free_cids[client->free_count] = client->free_count;
}

static void make_discard(const struct client *client, struct nvme_command *command, uint32_t blocks)
{
    struct nvme_dsm_range *range = (void *)((uint8_t *)client->header + REGION_DATA_OFFSET);
    *range = (struct nvme_dsm_range){.block_count = blocks};
    command->sgl.length = sizeof(*range);
    command->cdw10 = 0;
    command->cdw11 = NVME_DSM_DEALLOCATE;
}

static void submit(struct client *client, uint64_t now_ns)
{
    static uint64_t seed;
    uint32_t bytes = number(client->load, "bytes"), blocks = bytes / 4 / KIB;
    union ring_command *slot =
        &client->header->rings[LANE_LATENCY].commands[client->submitted % RING_ENTRIES];
    slot->command = (struct nvme_command){
        .opcode = number(client->load, "opcode"),
        .cid = client->free_cids[--client->free_count],
        .nsid = 1,
        .sgl = {REGION_DATA_OFFSET, bytes, .type = REGION_SGL_TYPE},
        .first_block = scramble(++seed) % (client->block_count / blocks) * blocks};
    slot->command.cdw12 = blocks - 1;
    if (slot->command.opcode == NVME_IO_DATASET_MANAGEMENT)
        make_discard(client, &slot->command, blocks);
    client->started_ns[slot->command.cid] = now_ns;
    slot->sequence = ++client->submitted;
}

static void run_client(struct client *client, uint64_t now_ns, bool refilling)
{
    const struct ring *ring = &client->header->rings[LANE_LATENCY];
    uint64_t entry;
    while ((uint32_t)(entry = ring->completions[client->reaped % RING_ENTRIES]) ==
           client->reaped + 1) {
        uint16_t cid = entry >> 32;
        check(!(entry >> 48) || FAIL(&why, 0, "a command failed"));
        histogram_add(client->latency, now_ns - client->started_ns[cid]);
        client->free_cids[client->free_count++] = cid;
        client->reaped++;
    }
    while (refilling && client->submitted - client->reaped < client->depth &&
           now_ns >= client->next_ns) {
        submit(client, now_ns);
        client->next_ns = now_ns + client->interval_ns;
    }
}

static void run_until(uint64_t end_ns)
{
    for (uint64_t refill_ns = 0;;) {
        unsigned first = 1;
        for (unsigned i = 2; i < core_count; i++)
            first = clocks_ns[i] < clocks_ns[first] ? i : first;
        uint64_t now_ns = clocks_ns[first];
        if (now_ns >= end_ns)
            return;
        for (unsigned i = 0; i < client_count; i++)
            run_client(&clients[i], now_ns, now_ns >= refill_ns);
        if (now_ns >= refill_ns)
            refill_ns = now_ns + REFILL_NS;
        uint64_t step_ns = core_step(cores[first], now_ns) ? STEP_NS : IDLE_STEP_NS;
        clocks_ns[first] += step_ns;
    }
}

static void begin_phase(const json_t *tenants, size_t phase)
{
    for (size_t i = 0; i < json_array_size(tenants); i++) {
        const json_t *given = json_array_get(tenants, i);
        struct tenant *tenant = tenant_by_number(i + 1);
        struct caps old = budget_caps(&tenant->budget),
                    caps = {in_phase(given, "max_iops", phase),
                            in_phase(given, "max_bandwidth", phase)};
        if (caps.iops == old.iops && caps.bytes_per_s == old.bytes_per_s)
            continue;
        budget_set(&tenant->budget, caps, clocks_ns[1]);
        for (unsigned core = 1; core < core_count; core++)
            dispatcher_reserve_again(dispatchers[core], &tenant->budget);
    }
    for (unsigned i = 0; i < client_count; i++)
        clients[i].depth = in_phase(clients[i].load, "depths", phase);
}

int main(void)
{
    static struct histogram latencies[MAX_CLIENTS];
    json_t *scenario = json_loadf(stdin, 0, NULL), *item;
    json_t *tenants = json_object_get(scenario, "tenants"),
           *loads = json_object_get(scenario, "loads");
    check(eal_start(&(struct eal_options){0}, &why) &&
          target_create((int[]){0, 1}, number(scenario, "cores"), &why));
    size_t index;
    json_array_foreach (json_object_get(scenario, "volumes"), index, item)
        add_volume(item);
    json_array_foreach (tenants, index, item)
        add_tenant(item);
    json_array_foreach (loads, index, item) {
        for (json_int_t queue = 0; queue < number(item, "queues"); queue++)
            add_client(item, &latencies[index]);
    }
    /* Far enough from 0 for "recently" to be false. No client dozes, as no doorbell is heard. */
    uint64_t now_ns = 3 * NS_PER_SECOND;
    for (unsigned i = 1; i < core_count; i++) {
        clocks_ns[i] = now_ns;
        cores[i]->spin_ns = UINT64_MAX / 2;
    }
    core_step(CONTROL_CORE, now_ns); /* it finds who is attached */
    json_array_foreach (json_object_get(scenario, "phases_ms"), index, item) {
        begin_phase(tenants, index);
        run_until(now_ns += json_integer_value(item) * NS_PER_MS);
        for (size_t i = 0; i < json_array_size(loads); i++) {
            printf("%lu %lu %lu\n", latencies[i].count, histogram_quantile_ns(&latencies[i], 0.99),
                   latencies[i].max_ns);
            latencies[i] = (struct histogram){0};
        }
    }
    (void)fflush(stdout);
    _Exit(0);
}
