#include "dpdk_app/sched/budget.h"

/* What an idle tenant has saved up. It covers the gaps in which a busy one is not scheduled. */
#define BURST_NS (20 * NS_PER_MS)

void budget_set(struct budget *budget, struct caps caps, uint64_t now_ns)
{
    struct account *account = &budget->accounts[budget->next++ % ARRAY_LENGTH(budget->accounts)];
    *account = (struct account){caps, now_ns};
    budget->account = caps.iops || caps.bytes_per_s ? account : NULL;
}

static uint64_t earned(uint64_t per_second, uint64_t elapsed_ns)
{
    return (uint64_t)((unsigned __int128)elapsed_ns * per_second / NS_PER_SECOND);
}

/* Returns the time since the epoch at which all that was reserved before has been earned. */
static uint64_t reserve(_Atomic uint64_t *count, uint64_t per_second, uint64_t amount,
                        uint64_t elapsed_ns)
{
    if (!per_second)
        return 0;
    uint64_t forfeited = earned(per_second, elapsed_ns - MIN(elapsed_ns, BURST_NS));
    uint64_t seen = atomic_load_explicit(count, memory_order_relaxed), ticket;
    do
        ticket = MAX(seen, forfeited);
    while (!atomic_compare_exchange_weak_explicit(count, &seen, ticket + amount,
                                                  memory_order_relaxed, memory_order_relaxed));
    return (uint64_t)((unsigned __int128)ticket * NS_PER_SECOND / per_second);
}

uint64_t budget_reserve(struct budget *budget, uint64_t bytes, uint64_t now_ns)
{
    struct account *account = budget->account;
    if (!account)
        return 0;
    uint64_t elapsed_ns = now_ns - MIN(now_ns, account->epoch_ns);
    return account->epoch_ns +
           MAX(reserve(&account->commands, account->caps.iops, 1, elapsed_ns),
               reserve(&account->bytes, account->caps.bytes_per_s, bytes, elapsed_ns));
}

double caps_queue_drain_s(struct caps caps)
{
    double by_count_s = caps.iops ? 1 / (double)caps.iops : 0;
    double by_bytes_s = caps.bytes_per_s ? MAX_TRANSFER_BYTES / (double)caps.bytes_per_s : 0;
    return MAX_QUEUE_ENTRIES * MAX(by_count_s, by_bytes_s);
}
