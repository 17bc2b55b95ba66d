#include "dpdk_app/pipeline/pdu_stage.h"

#include "dpdk_app/pipeline/pdu_frame.h"
#include "dpdk_app/pipeline/runtime.h"

static struct {
    int queue_tenant, bind;
    int tenant_lane, lanes[LANE_COUNT];
    int coalescing, coalesce;
} program;

bool pdu_stage_link(void)
{
    program.queue_tenant = p4_find_table("queue_tenant");
    program.tenant_lane = p4_find_table("tenant_lane");
    program.coalescing = p4_find_table("coalescing");
    if ((program.queue_tenant | program.tenant_lane | program.coalescing) < 0)
        return false;
    program.bind = p4_find_action(program.queue_tenant, "bind");
    program.lanes[LANE_LATENCY] = p4_find_action(program.tenant_lane, "latency");
    program.lanes[LANE_THROUGHPUT] = p4_find_action(program.tenant_lane, "throughput");
    program.coalesce = p4_find_action(program.coalescing, "coalesce");
    return (program.bind | program.lanes[0] | program.lanes[1] | program.coalesce) >= 0;
}

struct table_change pdu_stage_lane_entry(uint16_t tenant, enum lane lane)
{
    return (struct table_change){.table = program.tenant_lane,
                                 .entry = {.key = {tenant}, .action = program.lanes[lane]}};
}

struct table_change pdu_stage_coalescing_entry(uint16_t tenant)
{
    return (struct table_change){.table = program.coalescing,
                                 .entry = {.key = {tenant}, .action = program.coalesce}};
}

bool table_change_apply(struct p4_pipeline *pipeline, const struct table_change *change)
{
    return change->deleting ? p4_table_delete(pipeline, change->table, change->entry.key)
                            : p4_table_set(pipeline, change->table, &change->entry);
}

bool pdu_stage_owns_table(unsigned table)
{
    return (int)table == program.queue_tenant;
}

enum lane pdu_stage_tenant_lane(const struct p4_pipeline *pipeline, uint16_t tenant)
{
    const uint64_t key[P4_MAX_VALUES] = {tenant};
    const struct p4_entry *entry = p4_lookup(&pipeline->tables[program.tenant_lane], key, 1);
    return entry && (int)entry->action == program.lanes[LANE_LATENCY] ? LANE_LATENCY
                                                                      : LANE_THROUGHPUT;
}

/* The stage adds and removes no header, so the frame comes out where it went in. */
static int64_t run(const struct pdu_stage *stage, struct pdu_frame *frame,
                   enum pdu_frame_event event, size_t pdu_bytes)
{
    pdu_frame_address(frame, stage->queue_number, event);
    struct p4_frame bytes = {(uint8_t *)frame, (uint8_t *)&frame->command + pdu_bytes};
    return p4_run(stage->pipeline, PORT_HOST, &bytes);
}

/* True if a response came out, which is then in the frame. */
static bool run_response(const struct pdu_stage *stage, struct pdu_frame *frame,
                         enum pdu_frame_event event, struct nvme_completion completion)
{
    frame->response = pdu_frame_response(completion);
    return run(stage, frame, event, sizeof(frame->response)) == PORT_HOST;
}

static bool signal_window(const struct pdu_stage *stage, struct pdu_frame *frame,
                          enum pdu_frame_event event, unsigned window)
{
    return run_response(stage, frame, event,
                        (struct nvme_completion){.cid = window * WINDOW_SLOTS});
}

void pdu_stage_bind(struct pdu_stage *stage, struct p4_pipeline *pipeline, uint16_t queue_number,
                    uint16_t tenant, bool extension)
{
    stage->pipeline = pipeline;
    stage->queue_number = queue_number;
    /* The table has a place for every connection. */
    p4_table_set(
        pipeline, program.queue_tenant,
        &(struct p4_entry){{queue_number}, program.bind, {tenant, tenant_mark(tenant), extension}});
    struct pdu_frame frame;
    for (unsigned window = 0; extension && window < WINDOW_COUNT; window++)
        signal_window(stage, &frame, EVENT_RESET, window);
}

void pdu_stage_unbind(struct pdu_stage *stage)
{
    const uint64_t key[P4_MAX_VALUES] = {stage->queue_number};
    p4_table_delete(stage->pipeline, program.queue_tenant, key);
    stage->pipeline = NULL;
}

enum lane pdu_stage_command(struct pdu_stage *stage, struct pdu_command *pdu)
{
    struct pdu_frame frame;
    frame.command = *pdu;
    int64_t port = run(stage, &frame, EVENT_PDU, sizeof(*pdu));
    pdu->command.tenant = frame.command.command.tenant;
    pdu->command.tag = port == P4_DROP ? 0 : frame.command.command.tag;
    return port == PORT_LATENCY ? LANE_LATENCY : LANE_THROUGHPUT;
}

bool pdu_stage_claim_slot(struct pdu_stage *stage, uint16_t cid)
{
    if (cid >= FIRST_UNWINDOWED_CID)
        return false;
    uint32_t *busy_slots = &stage->windows[cid / WINDOW_SLOTS].busy_slots;
    bool was_free = !(*busy_slots & slot_bit(cid));
    *busy_slots |= slot_bit(cid);
    return was_free;
}

void pdu_stage_free_slots(struct pdu_stage *stage, unsigned window, uint32_t slots)
{
    stage->windows[window].busy_slots &= ~slots;
    stage->windows[window].held_slots &= ~slots;
    if (!stage->windows[window].held_slots)
        stage->holding_windows &= ~(UINT32_C(1) << window);
}

/* Reports those of `slots` that are known to have succeeded and are unreported. */
static void report(struct pdu_stage *stage, unsigned window, uint32_t slots,
                   struct completions *out)
{
    slots &= stage->windows[window].held_slots;
    if (!slots)
        return;
    pdu_stage_free_slots(stage, window, slots);
    out->items[out->count++] = coalesced_completion(window, slots);
}

/* The tick empties the pipeline's register. Whatever that held, all that we hold goes now. */
static void release(struct pdu_stage *stage, unsigned window, struct completions *out)
{
    struct pdu_frame frame;
    signal_window(stage, &frame, EVENT_TICK, window);
    report(stage, window, UINT32_MAX, out);
}

struct completions pdu_stage_complete(struct pdu_stage *stage, struct nvme_completion completion,
                                      bool windowed, uint64_t now_ns)
{
    struct pdu_frame frame;
    bool came_out = run_response(stage, &frame, EVENT_PDU, completion);
    uint64_t result = frame.response.completion.result;
    bool coalesced = came_out && result >> 32 == COALESCED_DW1;
    unsigned window = completion.cid / WINDOW_SLOTS;

    struct completions out = {0};
    if (windowed && !completion.status && (coalesced || !came_out)) {
        stage->windows[window].held_slots |= slot_bit(completion.cid);
        stage->windows[window].release_ns = now_ns + WINDOW_STALL_NS;
        stage->holding_windows |= UINT32_C(1) << window;
    } else {
        out.items[out.count++] = completion;
        if (windowed)
            pdu_stage_free_slots(stage, window, slot_bit(completion.cid));
    }
    if (window >= WINDOW_COUNT)
        return out;
    if (coalesced)
        report(stage, window, (uint32_t)result, &out);
    else if (came_out && (frame.notes & NOTE_RELEASE_DUE))
        release(stage, window, &out);
    return out;
}

uint32_t pdu_stage_stalled_windows(const struct pdu_stage *stage, uint64_t now_ns)
{
    uint32_t stalled = 0;
    for (uint32_t rest = stage->holding_windows; rest; rest &= rest - 1) {
        if (now_ns >= stage->windows[__builtin_ctz(rest)].release_ns)
            stalled |= rest & -rest;
    }
    return stalled;
}

struct completions pdu_stage_release(struct pdu_stage *stage, unsigned window)
{
    struct completions out = {0};
    release(stage, window, &out);
    return out;
}
