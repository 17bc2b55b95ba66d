/* laneway's extension to NVMe/TCP: tags, windows and coalesced completions
 * (docs/internals/wire.md). */
#pragma once

#include <stdint.h>

#define EXTENSION_MAGIC "laneway"

enum {
    EXTENSION_VERSION = 1,
    EXTENSION_FEATURE = 0xc0,
    EXTENSION_TIMES_LOG = 0xc0,

    EXTENSION_FENCES = 1, /* an ability: a controller ends others of its session */
    SESSION_ID_BYTES = 16,

    /* Traits of a namespace. */
    EXTENSION_UNCACHED = 1,  /* every write is durable when it completes */
    EXTENSION_ONE_OWNER = 2, /* a target serves it only once no other can store a write */

    TAG_VALID = 1,
    TAG_LATENCY = 2,
    TAG_WINDOWED = 4,
    TAG_DRAIN = 8,

    WINDOW_COUNT = 32,
    WINDOW_SLOTS = 32,
    FIRST_UNWINDOWED_CID = WINDOW_COUNT * WINDOW_SLOTS,
    COALESCED_DW1 = 1,
};

enum lane { LANE_LATENCY, LANE_THROUGHPUT, LANE_COUNT };

/* What a tenant's commands claim in the tag's one byte. Hosts take 0 for "no extension". */
static inline uint8_t tenant_mark(unsigned number)
{
    return (number - 1) % UINT8_MAX + 1;
}

/* Sums over a controller's completed I/O commands. */
struct command_times {
    _Atomic uint64_t count, queue_ns, device_ns;
};
