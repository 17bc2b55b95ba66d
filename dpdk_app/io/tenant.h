/* Tenants. The control core creates them; data cores change only their own part, and atomics. */
#pragma once

#include "common/extension.h"
#include "common/failure.h"
#include "dpdk_app/runtime/counters.h"
#include "dpdk_app/runtime/name_index.h"
#include "dpdk_app/runtime/owner.h"
#include "dpdk_app/sched/budget.h"
#include "dpdk_app/sched/scheduler.h"

struct tenant_on_core {
    struct io_counters counters;
    struct lane_times times[LANE_COUNT];
    _Atomic uint64_t region_faults; /* page faults that its local clients have paid for */
    _Atomic uint64_t
        lent_sends[2]; /* zero-copy sends; and those that the kernel copied after all */
    unsigned queue_count;
};

struct tenant {
    char *name;
    struct indexed_name indexed;
    uint16_t number;
    enum owner owner;
    enum lane lane;
    unsigned max_io_queues; /* per controller */
    bool mediated_only;     /* it has a policy */
    bool removed;           /* it only keeps its number from others, until its hosts have gone */
    bool backlog_warned;    /* since its caps were set */
    unsigned controller_count, connection_count;
    struct standing standing;
    struct budget budget;
    struct tenant_on_core on_core[MAX_CORES];
};

/* The tenant of hosts that are admitted without being listed. */
#define GUEST_TENANT "guest"

extern const char *const lane_names[LANE_COUNT];

struct tenant *tenant_create(const char *name, struct failure *why);
struct tenant *tenant_by_name(const char *name);
struct tenant *tenant_by_number(unsigned number);
unsigned tenants_count(void);
/* It loses its name, and keeps its number until it is destroyed. */
void tenant_withdraw(struct tenant *tenant);
void tenant_destroy(struct tenant *tenant);
void tenants_destroy(void);

/* Hosts give up on a command after 30 s, so a cap must not let that much wait. */
enum { MAX_BACKLOG_S = 25 };
/* The I/O queues that a new controller may have, if a volume's cap needs that long for one. */
unsigned tenant_queue_limit(const struct tenant *tenant, double volume_drain_s);
/* Warns, once for each cap, if all its controllers together can queue more than that. */
void tenant_check_backlog(struct tenant *tenant);
