/* Switches that let a benchmark show what each mechanism is worth. All are on by default. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

enum mechanism {
    MECHANISM_DEVICE_DEPTH,
    MECHANISM_FREIGHT_TIMER,
    MECHANISM_ADAPTIVE_CHUNKS,
    MECHANISM_ADAPTIVE_POLLING,
    MECHANISM_LOCK_FREE_SLOTS, /* off: a client on the shared path may ask for a lock */
    MECHANISM_COPY_DETECTION,  /* off: zero-copy sends go on where the kernel copies them */
    MECHANISM_DEVICE_PACE,
    MECHANISM_COUNT,
};

extern atomic_uint mechanisms_off; /* a bitmap */

static inline bool mechanism_is_on(enum mechanism mechanism)
{
    return !(atomic_load_explicit(&mechanisms_off, memory_order_relaxed) & 1U << mechanism);
}
