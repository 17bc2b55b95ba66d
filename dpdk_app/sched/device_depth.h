/*
 * A device serves what it holds first come, first served, so a backlog has to wait in front of it.
 * A latency tenant's first few commands are urgent, and go straight in. All others share a depth
 * by weight, and that depth follows the queueing that commands meet (docs/lanes.md).
 */
#pragma once

#include "dpdk_app/runtime/core.h"
#include "dpdk_app/sched/scheduler.h"

enum { DEVICE_COMMAND_COST_BYTES = 16 * KIB, DEVICE_FULL_DEPTH_BYTES = 16 * MIB };
enum { SIZE_CLASSES = 9 }; /* powers of two, from 4 KiB to 1 MiB */

/* How long one kind of command takes when next to nothing is ahead of it. */
struct service_time {
    _Atomic uint64_t mean_ns, deviation_ns, last_seen_ns;
    atomic_uint sample_count;
};

struct adaptive_depth {
    _Atomic uint64_t bytes; /* 0 until it has been changed */
    _Atomic uint64_t changed_ns, shrunk_ns;
};

struct device_on_core {
    alignas(CACHE_LINE_BYTES) uint64_t cost_bytes; /* in flight, but for urgent commands */
    struct list waiters;                           /* users */
    struct device_user *next;                      /* the one of them whose turn it is */
    uint64_t clock, tenant_clocks[MAX_TENANTS + 1];
    uint8_t urgent_counts[MAX_TENANTS + 1];
};

/* Any core may update the atomics. An update that is lost to a race only delays an adjustment. */
struct device_load {
    _Atomic uint64_t latency_until_ns, contended_until_ns, probe_until_ns, next_probe_ns;
    atomic_uint last_user; /* a tenant and a lane */
    _Atomic uint64_t last_used_ns;
    _Atomic uint64_t busy_cores; /* a bitmap */
    _Atomic uint64_t cost_bytes;
    atomic_uint command_count;
    struct adaptive_depth beside_latency, between_tenants;
    struct service_time service_times[2][SIZE_CLASSES]; /* reads, then writes */
    struct device_on_core on_core[MAX_CORES];
};

/* One lane of one queue, as devices know it. */
struct device_user {
    struct sched_entity *entity;
    const struct core *core;
    enum lane lane;
    unsigned tenant_number; /* 0 for none */
    struct device_load *awaited;
    struct list link;
};

/* One command's stay in a device. The caller sets the first three. */
struct device_command {
    uint32_t bytes;
    bool writes;
    bool timed; /* it takes what others of its size and direction take */
    bool urgent, little_ahead;
    uint64_t submitted_ns, ahead_bytes;
};

void device_load_init(struct device_load *device);

bool device_admits(const struct device_load *device, const struct device_user *user);
/* For a user that it does not admit: its entity is woken when its turn has come. */
void device_await(struct device_load *device, struct device_user *user);
void device_stop_waiting(struct device_user *user);

/* These bracket each command. */
void device_enter(struct device_load *device, const struct device_user *user,
                  struct device_command *command);
void device_leave(struct device_load *device, const struct device_user *user,
                  const struct device_command *command);

/* For all cores together. */
uint64_t device_depth_bytes(const struct device_load *device, uint64_t now_ns);
/* Within sched/: learns from a command that has ended. */
void device_adapt(struct device_load *device, const struct device_command *command,
                  const struct core *core);
