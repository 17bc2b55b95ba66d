#include "dpdk_app/nvme/auth/handshakes.h"

#include <isa-l/crc.h>
#include <string.h>

#include "dpdk_app/runtime/core.h"

/* Rest is owed only beyond this much work, so a lone host never waits for it. */
#define BURST_NS (10 * NS_PER_MS)

static struct list waiting = {&waiting, &waiting}; /* by round */
static uint64_t present_round;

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
    present_round = step->round;
    step->run(step);
    rested_ns = MAX(rested_ns, start_ns) + 2 * (monotonic_ns() - start_ns);
    (void)core;
    return true;
}

static struct poller poller = {.poll = run_next, .expecting = true};

static uint32_t source_of(const char *peer, const char *host_nqn)
{
    const char *port = strrchr(peer, ':');
    uint32_t crc = crc32_gzip_refl(0, (const uint8_t *)peer, port ? (size_t)(port - peer) : 0);
    return crc32_gzip_refl(crc, (const uint8_t *)host_nqn, strlen(host_nqn));
}

/* At the end of the first round to come in which its source has no step. */
static void take_place(struct handshake_step *step)
{
    struct list *before = &waiting;
    step->round = present_round + 1;
    LIST_EACH (other, &waiting, struct handshake_step, link) {
        if (other->round > step->round)
            break;
        step->round += other->round == step->round && other->source == step->source;
        before = &other->link;
    }
    list_link_between(before, &step->link, before->next);
}

void handshakes_enqueue(struct handshake_step *step, const char *peer, const char *host_nqn)
{
    if (list_linked(&step->link))
        return;
    step->source = source_of(peer, host_nqn);
    take_place(step);
    if (!list_linked(&poller.link))
        list_append(&CONTROL_CORE->pollers, &poller.link);
}
