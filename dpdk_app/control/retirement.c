#include "dpdk_app/control/retirement.h"

#include <stdlib.h>

#include "dpdk_app/runtime/core.h"

static struct list retirements = {&retirements, &retirements};
static uint64_t next_serial;

static bool poll_retirements(struct poller *poller, struct core *core)
{
    static uint64_t next_try_ns;
    if (core->now_ns < next_try_ns)
        return false;
    next_try_ns = core->now_ns + NS_PER_MS / 2;
    bool finished = false;
    LIST_EACH (retirement, &retirements, struct retirement, link) {
        if (retirement->try_finish(retirement)) {
            list_remove(&retirement->link);
            free(retirement);
            finished = true;
        }
    }
    if (list_empty(&retirements))
        list_remove(&poller->link);
    return finished;
}

void retirement_begin(struct retirement *retirement, bool (*try_finish)(struct retirement *))
{
    static struct poller poller = {.poll = poll_retirements, .expecting = true};
    *retirement = (struct retirement){{0}, next_serial++, monotonic_ns(), try_finish};
    list_append(&retirements, &retirement->link);
    list_append(&CONTROL_CORE->pollers, &poller.link);
}

uint64_t retirements_mark(void)
{
    return next_serial;
}

bool retirements_pending(uint64_t first_mark, uint64_t end_mark)
{
    LIST_EACH (retirement, &retirements, struct retirement, link) {
        if (retirement->serial >= first_mark && retirement->serial < end_mark)
            return true;
    }
    return false;
}
