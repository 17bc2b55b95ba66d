/*
 * Caps, as hosts see them. In any span of time, what a tenant both submits and has completed is at
 * most its cap for that span and one burst, and one command more. Reconnecting earns it nothing.
 */
#pragma once

#include "tests/sim/world.h"

enum { HOST_COUNT = 3 };

/* The tenants that one of their caps held back. */
extern struct caps_totals {
    uint64_t held_by_iops, held_by_bytes;
} caps_totals;

/* With `any`, the seed gives some tenants a cap on commands, on bytes, or both. */
void caps_choose(bool any);
void caps_note_connect(unsigned host_index);
void caps_note_served(unsigned host_index, uint64_t submitted_ns, uint32_t bytes);
void caps_check(void);
