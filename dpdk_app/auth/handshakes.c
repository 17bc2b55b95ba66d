#include "dpdk_app/auth/handshakes.h"

#include "dpdk_app/core/core.h"

/* Rest is owed only beyond this much work, so a lone host never waits for it. */
#define BURST_NS (10 * NS_PER_MS)

static struct list waiting = {&waiting, &waiting};

static bool run_next(struct poller *poller, struct core *core)
{
    static uint64_t rested_ns;
    struct handshake_step *step = LIST_FRONT(&waiting, struct handshake_step, link);
    if (!step)
        list_remove(&poller->link);
    uint64_t start_ns = monotonic_ns();
    if (!step || rested_ns > start_ns + BURST_NS)
        return false;
    list_remove(&step->link);
    step->run(step);
    rested_ns = MAX(rested_ns, start_ns) + 2 * (monotonic_ns() - start_ns);
    (void)core;
    return true;
}

static struct poller poller = {.poll = run_next, .expecting = true};

void handshakes_enqueue(struct handshake_step *step)
{
    if (!list_linked(&step->link))
        list_append(&waiting, &step->link);
    if (!list_linked(&poller.link))
        list_append(&CONTROL_CORE->pollers, &poller.link);
}

void handshakes_stop(void)
{
    list_remove(&poller.link);
}
