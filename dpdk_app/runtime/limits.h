/* The target's fixed limits. docs/reference/limits.md lists them for users. */
#pragma once

#include "common/util.h"

enum {
    MAX_DATA_CORES = 63,
    MAX_CORES = MAX_DATA_CORES + 1, /* index 0 is the control core */
    MAX_TENANTS = 4096,             /* numbered from 1 */
    MAX_CONNECTIONS = 16384,
    MAX_LOCAL_CLIENTS = 2048,
    MAX_TENANT_LOCAL_CLIENTS = 256,
    MAX_VHOST_SOCKETS = 1024,
    MAX_GUESTS = 2 * MAX_VHOST_SOCKETS, /* with those that have gone but still have I/O */
    MAX_VIRTQUEUES = 8192,
    MAX_IO_QUEUES = 128, /* per controller */
    MAX_QUEUE_ENTRIES = 256,
    MAX_NSID = 1024,
    MAX_ASYNC_EVENTS = 4,
    MAX_REGISTRANTS = 128, /* of one namespace */
    MAX_SHARING_TARGETS = 16,
    MAX_FUSED_BYTES = 4 * KIB,
    MAX_TRANSFER_BYTES = 1 * MIB,
    MAX_CAPSULE_DATA_BYTES = 8 * KIB,
    CACHE_LINE_BYTES = 64,
};
