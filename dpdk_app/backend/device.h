/* A disk, which its volumes share. sched/device_depth.c decides how much it is given. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "common/list.h"
#include "dpdk_app/runtime/limits.h"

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
    struct list waiters;                           /* lane queues */
    struct lane_queue *next;                       /* the one of them whose turn it is */
    uint64_t clock, tenant_clocks[MAX_TENANTS + 1];
    uint8_t urgent_counts[MAX_TENANTS + 1];
};

/* Any core may update the atomics. An update that is lost to a race only delays an adjustment. */
struct device {
    struct list link;
    char *name;
    unsigned volume_count;
    struct workers *workers;   /* once it has a file volume */
    struct delay_model *model; /* once it has a delay volume */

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

extern struct list devices;

/* Finds or makes it; NULL without memory. */
struct device *device_by_name(const char *name);
/* It goes with its last volume. */
void device_release(struct device *device);
