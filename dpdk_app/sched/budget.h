/* A tenant's caps: one budget for all its queues, cores and paths. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "dpdk_app/runtime/limits.h"

/* What a command that moves no data takes from a cap on bytes, whatever range it names. */
enum { DATALESS_COMMAND_BYTES = 4 * KIB };

struct caps {
    uint64_t iops, bytes_per_s; /* 0 for no limit */
};

/* Counts are of what has been reserved since `epoch_ns`, so no rate is ever rounded. */
struct account {
    struct caps caps;
    uint64_t epoch_ns;
    struct {
        alignas(CACHE_LINE_BYTES) _Atomic uint64_t commands;
        _Atomic uint64_t bytes;
    };
};

struct budget {
    _Atomic(struct account *) account; /* NULL without caps */
    unsigned next;
    struct account accounts[2];
};

/* Control core. Before the next call, every core must have run dispatcher_reserve_again. */
void budget_set(struct budget *budget, struct caps caps, uint64_t now_ns);

static inline struct caps budget_caps(const struct budget *budget)
{
    const struct account *account = budget->account;
    return account ? account->caps : (struct caps){0};
}

static inline bool budget_is_capped(const struct budget *budget)
{
    return atomic_load_explicit(&budget->account, memory_order_relaxed) != NULL;
}

/* Reserves one command, in order of asking, and returns when it may begin. */
uint64_t budget_reserve(struct budget *budget, uint64_t bytes, uint64_t now_ns);

/* How long one full queue of the longest commands takes, at worst. */
double caps_queue_drain_s(struct caps caps);
