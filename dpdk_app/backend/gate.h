/* Whose commands a volume lets in. The control core sets it, and no data core waits to read it. */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "common/nvme.h"
#include "dpdk_app/runtime/limits.h"

enum gate_state {
    GATE_OPEN,      /* to all, and nothing else need be read */
    GATE_CHECKED,   /* a reservation may be held, or the volume may change owner */
    GATE_WAITS,     /* it is not yet known whom it lets in */
    GATE_ELSEWHERE, /* another target has the volume, or may take it */
};

struct admitted_hosts {
    bool bars_writes, bars_reads; /* of all others */
    unsigned count;
    uint8_t ids[MAX_REGISTRANTS][NVME_HOST_ID_BYTES];
};

/* The list that is not being read is the one that is written. */
struct gate {
    atomic_uint version;
    struct admitted_hosts lists[2];
};

static inline void gate_publish(struct gate *gate, const struct admitted_hosts *hosts)
{
    gate->lists[(gate->version + 1) % 2] = *hosts;
    gate->version++;
}

static inline bool gate_admits(const struct gate *gate, const uint8_t *host_id, bool only_reads)
{
    unsigned version;
    bool admits;
    do {
        version = gate->version;
        const struct admitted_hosts *hosts = &gate->lists[version % 2];
        admits = !(only_reads ? hosts->bars_reads : hosts->bars_writes);
        for (unsigned i = 0; !admits && i < hosts->count; i++)
            admits = memcmp(hosts->ids[i], host_id, NVME_HOST_ID_BYTES) == 0;
        atomic_thread_fence(memory_order_acquire);
    } while (version != gate->version);
    return admits;
}
