/*
 * A device serves what it holds first come, first served, so a backlog has to wait in front of it.
 * A latency tenant's first few commands are urgent, and go straight in. All others share a depth
 * by weight, and that depth follows the queueing that commands meet (docs/internals/scheduling.md).
 */
#pragma once

#include "dpdk_app/runtime/core.h"
#include "dpdk_app/sched/device_pace.h"
#include "dpdk_app/sched/scheduler.h"

enum { DEVICE_COMMAND_COST_BYTES = 16 * KIB, DEVICE_FULL_DEPTH_BYTES = 16 * MIB };
enum { OWN_WORK_TENANT = MAX_TENANTS + 1 }; /* as whom the target copies volumes */
enum { SIZE_CLASSES = 9 };                  /* powers of two, from 4 KiB to 1 MiB */

/* How long one kind of command takes when next to nothing is ahead of it. */
struct service_time {
    _Atomic uint64_t mean_ns, deviation_ns, last_seen_ns;
    _Atomic uint64_t stale_ns; /* when a probe is to time it again */
    atomic_uint sample_count, fresh_count;
};

/* Finds out whether a queue buys throughput, by running a short span with less now and then. */
struct depth_trial {
    _Atomic uint64_t span_began_ns, span_bytes, queued_bytes, last_rate;
    atomic_uint span_number;
    atomic_int gain_votes; /* a moving average, out of 1024 */
};

/* One tenant's commands in one lane that wait for a device, oldest first. */
struct device_backlog {
    struct list link, commands;
};

struct device_on_core {
    alignas(CACHE_LINE_BYTES) uint64_t cost_bytes; /* in flight, but for urgent commands */
    struct device_load *device;
    struct list link;     /* in its core's list, while commands wait */
    struct list backlogs; /* those that are not empty */
    uint64_t clock;
    struct device_tenant {
        uint64_t clock;
        unsigned urgent_count;
        struct device_backlog backlogs[LANE_COUNT];
    } tenants[OWN_WORK_TENANT + 1];
};

/* Any core may update the atomics. An update that is lost to a race only delays an adjustment. */
struct device_load {
    _Atomic uint64_t latency_until_ns, contended_until_ns, probe_until_ns, next_probe_ns;
    atomic_uint latency_tenant; /* see latency_tenant_is_other */
    atomic_uint last_user;      /* a tenant and a lane */
    _Atomic uint64_t last_used_ns;
    _Atomic uint64_t busy_cores; /* a bitmap */
    _Atomic uint64_t cost_bytes;
    atomic_uint command_count;
    _Atomic uint64_t entered_bytes, urgent_ns; /* ever; when the last urgent command ended */
    /* Beside a latency tenant the lesser of the first two holds: one follows its own commands. */
    _Atomic uint64_t by_urgent_bytes, by_others_bytes, between_tenants_bytes;
    struct depth_trial trial;
    struct device_pace pace;
    struct service_time service_times[2][SIZE_CLASSES]; /* reads, then writes */
    struct device_on_core on_core[MAX_CORES];
};

/* One lane of one queue, as devices know it. */
struct device_user {
    const struct core *core;
    enum lane lane;
    unsigned tenant_number; /* 0 for none */
    const struct standing *standing;
    struct list *awaited_devices; /* its core's */
};

/* One command's stay in a device, and in front of it. The caller sets the first four. */
struct device_command {
    const struct device_user *user;
    uint32_t bytes;
    bool writes;
    bool timed; /* it takes what others of its size and direction take */
    bool urgent;
    uint64_t entered_bytes; /* the device's, once this one had */
    uint64_t submitted_ns, ahead_bytes;
    struct list link;
};

void device_load_init(struct device_load *device);

/* True if it may go in now. If not, it waits until it is admitted or withdrawn. */
bool device_enter(struct device_load *device, struct device_command *command);
/* A command that has waited and now goes in, on any of those devices; or NULL. */
struct device_command *devices_admit_next(struct list *awaited_devices);
void device_withdraw(struct device_load *device, struct device_command *command);
/* For one that went in. */
void device_leave(struct device_load *device, const struct device_command *command);

static inline uint64_t device_cost_bytes(const struct device_command *command)
{
    return DEVICE_COMMAND_COST_BYTES + MIN(command->bytes, MAX_TRANSFER_BYTES);
}

/* NULL unless its pace holds. */
struct device_pace *device_pace_in_force(struct device_load *device, uint64_t now_ns);
/* For all cores together. */
uint64_t device_depth_bytes(const struct device_load *device, uint64_t now_ns);
/* Within sched/: learns from a command that has ended. */
void device_adapt(struct device_load *device, const struct device_command *command,
                  const struct core *core);
