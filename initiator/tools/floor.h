#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/util.h"

#define VOLUME_BYTES ((size_t)1024 * MIB)

struct floor_job {
    size_t target_cpu, host_cpu;
    bool writing;
    size_t bytes, depth;
    uint64_t duration_ns;
};

/* Returns the volume in the target's process, which never ends by itself, and NULL in the host's.
 */
uint8_t *floor_fork(const struct floor_job *job);

/* Each returns I/Os per second, in the host's process. */
double ring_floor(const struct floor_job *job);
double socket_floor(const struct floor_job *job);
