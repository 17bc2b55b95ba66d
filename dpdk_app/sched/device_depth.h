/*
 * A device serves what it holds first come, first served, so a backlog has to wait in front of it.
 * A latency tenant's first few commands are urgent, and go straight in. All others share a depth
 * by weight, and that depth follows the queueing that commands meet (docs/lanes.md).
 */
#pragma once

#include "dpdk_app/io/dispatch.h"

bool device_admits(const struct device *device, const struct lane_queue *queue);
/* For a queue that it does not admit: it is woken when its turn has come. */
void device_await(struct device *device, struct lane_queue *queue);
void device_stop_waiting(struct lane_queue *queue);

/* These bracket each piece of a request's backend I/O. */
void device_enter(struct device *device, struct request *request);
void device_leave(struct device *device, struct request *request);

/* For all cores together. */
uint64_t device_depth_bytes(const struct device *device, uint64_t now_ns);
/* Learns from a piece that has ended. */
void device_adapt(struct device *device, const struct request *request, uint64_t now_ns);

enum { DEVICE_COMMAND_COST_BYTES = 16 * KIB, DEVICE_FULL_DEPTH_BYTES = 16 * MIB };
