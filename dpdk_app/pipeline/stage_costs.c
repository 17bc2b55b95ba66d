/* Measures what each stage of the lowered P4 program costs a frame (docs/performance.md). */
#include <netinet/in.h>
#include <stdlib.h>

#include "dpdk_app/pipeline/pdu_frame.h"
#include "dpdk_app/pipeline/pipeline.h"
#include "ports/eal.h"

enum { BURST_FRAMES = 32, BURSTS = 256, PASSES = 400, ROUNDS = 5, FRAME_BYTES = 128 };
enum { TENANTS = 32, HOST_PORT = 1, NVME_PORT = 4420, VERDICT_LATENCY = 2, VERDICT_OTHER = 4 };

struct scenario {
    const char *name;
    uint32_t port;
    void (*build)(uint8_t *frame, unsigned burst, unsigned place);
    double ns_per_frame[ROUNDS];
};

static struct p4_pipeline *pipeline;

/* A window of 32 commands, then their responses in another order. Each pair has its own queue. */
static void build_pdu(uint8_t *bytes, unsigned burst, unsigned place)
{
    struct pdu_frame *frame = (struct pdu_frame *)bytes;
    unsigned queue = burst / 2, first_cid = queue % WINDOW_COUNT * WINDOW_SLOTS;
    pdu_frame_address(frame, queue, EVENT_PDU);
    if (burst % 2) {
        frame->response = pdu_frame_response(
            (struct nvme_completion){.cid = first_cid + place * 13 % WINDOW_SLOTS});
        return;
    }
    frame->command.common.type = PDU_COMMAND;
    frame->command.command.cid = first_cid + place;
    frame->command.command.tenant = 1 + queue % TENANTS;
    frame->command.command.tag = TAG_VALID | TAG_WINDOWED | (place == 31 ? TAG_DRAIN : 0);
}

static void build_ipv4(uint8_t *frame, unsigned host, uint16_t target_tcp)
{
    const uint16_t words[] = {
        ETHERTYPE_IP, 0x4500, 1500, 0,    0x4000,    64 << 8 | IPPROTO_TCP, 0, 0x0a00,
        host,         0,      1,    1000, target_tcp};
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        memcpy(frame + 2 * ETHER_ADDR_LEN + 2 * i, &(uint16_t){htobe16(words[i])}, 2);
}

static void build_known_flow(uint8_t *frame, unsigned burst, unsigned place)
{
    build_ipv4(frame, (burst * BURST_FRAMES + place) % 1024, NVME_PORT);
}

static void build_new_flow(uint8_t *frame, unsigned burst, unsigned place)
{
    build_ipv4(frame, 1024 + burst * BURST_FRAMES + place, NVME_PORT);
}

static void build_other(uint8_t *frame, unsigned burst, unsigned place)
{
    build_ipv4(frame, burst + place, 22);
}

static void add(const char *table_name, const char *action, struct p4_entry entry)
{
    int table = p4_find_table(table_name);
    entry.action = p4_find_action(table, action);
    if (!p4_table_set(pipeline, table, &entry))
        abort();
}

static void fill_tables(void)
{
    const uint64_t rate = UINT64_C(1) << 40;
    for (unsigned tenant = 1; tenant <= TENANTS; tenant++) {
        add("tenant_lane", "throughput", (struct p4_entry){{tenant}});
        add("coalescing", "coalesce", (struct p4_entry){{tenant}});
        p4_meter_set(pipeline, p4_find_meter("tenant_rate"), tenant,
                     (struct p4_rates){rate, rate, rate, rate});
    }
    for (unsigned i = 0; i < 1024; i++) {
        unsigned tenant = 1 + i % TENANTS;
        add("queue_tenant", "bind", (struct p4_entry){{i}, 0, {tenant, tenant, true}});
        add("flow_v4", "classify",
            (struct p4_entry){{0x0a000000 + i, 1, 1000, NVME_PORT}, 0, {tenant, VERDICT_LATENCY}});
    }
    add("subnet_v4", "classify", (struct p4_entry){{0x0a000000, 8}, 0, {1, VERDICT_LATENCY}});
    add("subnet_v4", "classify", (struct p4_entry){{0x0b000000, 24}, 0, {2, VERDICT_LATENCY}});
    add("port_role", "hosts", (struct p4_entry){{HOST_PORT}});
    add("listener", "nvme_tcp", (struct p4_entry){{NVME_PORT}});
    add("marking", "mark", (struct p4_entry){{VERDICT_LATENCY, 0}, 0, {VERDICT_LATENCY, 46}});
    add("steering", "send", (struct p4_entry){{HOST_PORT, VERDICT_LATENCY}, 0, {2, 1}});
    add("steering", "send", (struct p4_entry){{HOST_PORT, VERDICT_OTHER}, 0, {2, 0}});
}

/* The time includes copying each frame in, since the program rewrites it. */
static double measure(const struct scenario *scenario)
{
    static uint8_t originals[BURSTS][BURST_FRAMES][FRAME_BYTES], frames[BURST_FRAMES][FRAME_BYTES];
    memset(originals, 0, sizeof(originals));
    for (unsigned i = 0; i < BURSTS * BURST_FRAMES; i++)
        scenario->build(originals[i / BURST_FRAMES][i % BURST_FRAMES], i / BURST_FRAMES,
                        i % BURST_FRAMES);
    uint64_t emitted = 0, start_ns = monotonic_ns();
    for (unsigned burst = 0; burst < PASSES * BURSTS; burst++) {
        memcpy(frames, originals[burst % BURSTS], sizeof(frames));
        for (unsigned i = 0; i < BURST_FRAMES; i++) {
            struct p4_frame frame = {frames[i], frames[i] + FRAME_BYTES};
            emitted += p4_run(pipeline, scenario->port, &frame) != P4_DROP;
        }
    }
    uint64_t elapsed_ns = monotonic_ns() - start_ns, count = PASSES * BURSTS * BURST_FRAMES;
    if (emitted != (scenario->port == PORT_HOST ? count / 2 + count / 2 / WINDOW_SLOTS : count))
        abort();
    return (double)elapsed_ns / (double)count;
}

static int compare(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

int main(void)
{
    struct scenario scenarios[] = {
        {"PDU stage, commands and responses", PORT_HOST, build_pdu},
        {"wire stage, a known flow", HOST_PORT, build_known_flow},
        {"wire stage, by subnet", HOST_PORT, build_new_flow},
        {"wire stage, other traffic", HOST_PORT, build_other},
    };
    struct failure why;
    if (!eal_start(&(struct eal_options){0}, &why) || !(pipeline = p4_pipeline_create(NULL)))
        return 1;
    fill_tables();
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < ARRAY_LENGTH(scenarios); i++)
            scenarios[i].ns_per_frame[round] = measure(&scenarios[i]);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(scenarios); i++) {
        double *ns = scenarios[i].ns_per_frame;
        qsort(ns, ROUNDS, sizeof(*ns), compare);
        printf("%-34s %5.1f ns per frame (%.1f to %.1f)\n", scenarios[i].name, ns[ROUNDS / 2],
               ns[0], ns[ROUNDS - 1]);
    }
    return 0;
}
