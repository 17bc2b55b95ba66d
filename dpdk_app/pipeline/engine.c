#include "dpdk_app/pipeline/engine.h"

#include <errno.h>
#include <rte_ring.h>

#include "dpdk_app/pipeline/outside_stage.h"
#include "dpdk_app/runtime/log.h"

#define HEARTBEAT_INTERVAL_NS (50 * NS_PER_MS)
#define SILENT_AFTER_NS (500 * NS_PER_MS)
#define START_GRACE_NS (10 * NS_PER_SECOND) /* the agent has yet to load the device */
enum { RING_FRAMES = 4096, NO_QUEUE = 0xffff };
enum state { OFF, STARTING, ANSWERING, SILENT };

static struct {
    enum state state;
    struct poller reporter;
    struct rte_ring *outbox, *answers[MAX_CORES];
    uint64_t started_ns, next_heartbeat_ns;
    _Atomic uint64_t heard_ns;
} engine;

const char *engine_state(void)
{
    static const char *const names[] = {"off", "starting", "answering", "silent"};
    return names[engine.state];
}

/* Only reports: each queue finds out for itself, by its own commands. */
static bool report(struct poller *poller, struct core *core)
{
    (void)poller;
    uint64_t heard_ns = engine.heard_ns;
    if (!heard_ns && core->now_ns < engine.started_ns + START_GRACE_NS)
        return false;
    enum state state = core->now_ns < heard_ns + SILENT_AFTER_NS ? ANSWERING : SILENT;
    if (state != engine.state)
        log_line(state == ANSWERING
                     ? "the P4 engine answers; PDU headers go to it"
                     : "the P4 engine is silent; the target's own pipeline takes over");
    engine.state = state;
    return false;
}

static struct rte_ring *create_ring(unsigned serial, unsigned flags)
{
    char name[RTE_RING_NAMESIZE];
    (void)snprintf(name, sizeof(name), "engine%u", serial);
    return rte_ring_create_elem(name, sizeof(struct engine_frame), RING_FRAMES, SOCKET_ID_ANY,
                                flags | RING_F_SC_DEQ);
}

bool engine_start(uint64_t timeout_ns, struct failure *why)
{
    bool made = (engine.outbox = create_ring(0, 0)) != NULL;
    for (unsigned i = 1; made && i < core_count; i++)
        made = (engine.answers[i] = create_ring(i, RING_F_SP_ENQ)) != NULL;
    if (!made || !outside_channels_create(timeout_ns)) {
        engine_destroy();
        return FAIL(why, -ENOMEM, "no memory for the P4 engine's queues");
    }
    engine.state = STARTING;
    engine.started_ns = CONTROL_CORE->now_ns;
    engine.reporter.poll = report;
    list_append(&CONTROL_CORE->pollers, &engine.reporter.link);
    return true;
}

void engine_destroy(void)
{
    outside_channels_destroy();
    list_remove(&engine.reporter.link);
    rte_ring_free(engine.outbox);
    for (unsigned i = 1; i < core_count; i++)
        rte_ring_free(engine.answers[i]);
    memset(&engine, 0, sizeof(engine));
}

bool engine_send(const struct engine_frame *frame)
{
    if (rte_ring_enqueue_elem(engine.outbox, (void *)frame, sizeof(*frame)) != 0)
        return false;
    core_wake(PORT_CORE);
    return true;
}

unsigned engine_receive(const struct core *core, struct engine_frame *frames, unsigned limit)
{
    return rte_ring_dequeue_burst_elem(engine.answers[core->index], frames, sizeof(*frames), limit,
                                       NULL);
}

unsigned engine_take_outgoing(struct engine_frame *frames, unsigned limit, uint64_t now_ns)
{
    unsigned count = rte_ring_dequeue_burst_elem(engine.outbox, frames, sizeof(*frames), limit, 0);
    if (count < limit && now_ns >= engine.next_heartbeat_ns) {
        engine.next_heartbeat_ns = now_ns + HEARTBEAT_INTERVAL_NS;
        struct engine_frame *heartbeat = memset(&frames[count++], 0, sizeof(*frames));
        pdu_frame_address(&heartbeat->pdu, NO_QUEUE, EVENT_PROBE);
        heartbeat->pdu.response = pdu_frame_response((struct nvme_completion){0});
    }
    return count;
}

bool engine_hear(const void *bytes, size_t length, uint64_t now_ns)
{
    struct engine_frame frame;
    if (length < sizeof(frame))
        return false;
    memcpy(&frame, bytes, sizeof(frame));
    if (frame.pdu.ethertype != htobe16(ETHERTYPE_PDU) || frame.core_index >= core_count)
        return false;
    atomic_store_explicit(&engine.heard_ns, now_ns, memory_order_relaxed);
    struct rte_ring *answers = engine.answers[frame.core_index];
    if (answers && rte_ring_enqueue_elem(answers, &frame, sizeof(frame)) == 0)
        core_wake(cores[frame.core_index]);
    return answers != NULL;
}
