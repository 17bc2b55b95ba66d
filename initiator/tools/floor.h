#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "common/util.h"

#define VOLUME_BYTES ((size_t)1024 * MIB)

struct floor_job {
    uint8_t *volume;
    size_t target_cpu;
    bool writing;
    size_t bytes, depth;
    uint64_t duration_ns;
    void *shared; /* between the two ends */
    atomic_bool over;
};

/* Runs `serve` on the target's CPU until `ask` has returned. Returns how many I/Os that counted. */
uint64_t floor_run(struct floor_job *job, void (*serve)(struct floor_job *),
                   uint64_t (*ask)(const struct floor_job *));

uint64_t ring_floor(struct floor_job *job);
uint64_t socket_floor(struct floor_job *job);
