/*
 * A device serves what it holds first come, first served, so throughput commands must wait in
 * front of it. Their depth on each core is short while the latency lane uses the same device.
 */
#pragma once

#include "dpdk_app/backend/volume.h"
#include "dpdk_app/sched/scheduler.h"

enum {
    DEVICE_COMMAND_COST_BYTES = 16 * KIB,
    DEVICE_TIGHT_DEPTH_BYTES = 512 * KIB,
    DEVICE_FULL_DEPTH_BYTES = 16 * MIB,
};

static inline uint64_t device_cost_bytes(const struct backend_io *io)
{
    return DEVICE_COMMAND_COST_BYTES + MIN(io->bytes, MAX_TRANSFER_BYTES);
}

static inline bool device_has_room(const struct device *device, enum lane lane, unsigned core_index,
                                   uint64_t now_ns)
{
    bool tight = now_ns < atomic_load_explicit(&device->latency_until_ns, memory_order_relaxed);
    return lane == LANE_LATENCY || device->throughput_in_flight[core_index].cost_bytes <
                                       (tight ? DEVICE_TIGHT_DEPTH_BYTES : DEVICE_FULL_DEPTH_BYTES);
}

static inline void device_depth_enter(const struct backend_io *io, enum lane lane,
                                      unsigned core_index, uint64_t now_ns)
{
    struct device *device = io->volume->device;
    if (!device)
        return;
    if (lane == LANE_LATENCY)
        atomic_store_explicit(&device->latency_until_ns, now_ns + LATENCY_ACTIVE_NS,
                              memory_order_relaxed);
    else
        device->throughput_in_flight[core_index].cost_bytes += device_cost_bytes(io);
}

static inline void device_depth_leave(const struct backend_io *io, enum lane lane,
                                      unsigned core_index)
{
    if (io->volume->device && lane != LANE_LATENCY)
        io->volume->device->throughput_in_flight[core_index].cost_bytes -= device_cost_bytes(io);
}
