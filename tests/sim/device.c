#include "dpdk_app/pipeline/engine.h"
#include "tests/sim/world.h"

#define TIMEOUT_NS (3 * NS_PER_MS)
enum { LINK_FRAMES = 4096, WATCHED_QUEUES = 256, BURST_FRAMES = 8 };

static struct {
    struct p4_pipeline *pipeline;
    uint64_t dead_until_ns;
    unsigned frame_count;
    struct travelling {
        struct engine_frame frame;
        uint64_t arrival_ns;
        bool answered;
    } frames[LINK_FRAMES];
} device;

static void boot(void)
{
    p4_pipeline_destroy(device.pipeline);
    device.pipeline = p4_pipeline_create(NULL);
    for (uint8_t tenant = 1; tenant_by_number(tenant); tenant++) {
        struct table_change lane = pdu_stage_lane_entry(tenant, tenant_by_number(tenant)->lane);
        struct table_change coalescing = pdu_stage_coalescing_entry(tenant);
        table_change_apply(device.pipeline, &lane);
        if (random_below(8))
            table_change_apply(device.pipeline, &coalescing);
    }
}

void device_create(void)
{
    struct failure why;
    if (!engine_start(TIMEOUT_NS, &why))
        violation("%s", why.text);
    list_remove(CONTROL_CORE->pollers.previous); /* its reports would flood the output */
    device.dead_until_ns = device.frame_count = 0;
    boot();
}

void device_destroy(void)
{
    outside_channels_count(world.engine_totals);
    p4_pipeline_destroy(device.pipeline);
    device.pipeline = NULL;
}

/* The agent, which lags: a queue's number may have had several owners since it last looked. */
static void bind_queues(void)
{
    int table = p4_find_table("queue_tenant");
    for (unsigned number = 0; number < WATCHED_QUEUES; number++) {
        const struct connection *connection = connection_by_number(number);
        const struct nvme_queue *queue = connection ? &connection->queue : NULL;
        struct p4_entry entry = {{number}, p4_find_action(table, "bind")};
        if (queue && queue->controller && queue->qid) {
            entry.arguments[0] = queue->controller->tenant->number;
            entry.arguments[1] = tenant_mark(queue->controller->tenant->number);
            entry.arguments[2] = queue->extension;
            p4_table_set(device.pipeline, table, &entry);
        } else {
            p4_table_delete(device.pipeline, table, entry.key);
        }
    }
}

static void put_on_link(struct engine_frame frame, bool answered)
{
    unsigned copies = random_below(20) ? 1 : 2 * random_below(2);
    while (copies-- && device.frame_count < LINK_FRAMES) {
        uint64_t delay_ns = random_below(20) ? 0 : random_below(2 * TIMEOUT_NS);
        device.frames[device.frame_count++] =
            (struct travelling){frame, world.now_ns + delay_ns, answered};
    }
}

static void arrive(struct travelling arrived)
{
    struct p4_frame bytes = {(uint8_t *)&arrived.frame, (uint8_t *)(&arrived.frame + 1)};
    if (arrived.answered)
        engine_hear(&arrived.frame, sizeof(arrived.frame), world.now_ns);
    else if (world.now_ns >= device.dead_until_ns &&
             p4_run(device.pipeline, PORT_HOST, &bytes) != P4_DROP)
        put_on_link(arrived.frame, true);
}

void device_step(void)
{
    if (!random_below(5000)) {
        device.dead_until_ns = world.now_ns + random_below(3 * TIMEOUT_NS);
        boot();
    }
    if (!random_below(10))
        bind_queues();
    struct engine_frame outgoing[BURST_FRAMES];
    unsigned count = engine_take_outgoing(outgoing, BURST_FRAMES, world.now_ns), kept = 0;
    for (unsigned i = 0; i < count; i++)
        put_on_link(outgoing[i], false);
    for (unsigned i = 0; i < device.frame_count; i++) {
        if (device.frames[i].arrival_ns <= world.now_ns)
            arrive(device.frames[i]);
        else
            device.frames[kept++] = device.frames[i];
    }
    device.frame_count = kept;
}
