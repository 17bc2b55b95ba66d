/* A new simulated target for each input, for the three fuzzers that need one. */
#pragma once

#include "tests/fuzz/script.h"
#include "tests/sim/world.h"

/* The script's first step chooses the backend, the cores and the PDU engine. */
void stage_open(struct script *script);
/* Runs the target until it has nothing to do, or for a bounded while. */
void stage_run(void);
void stage_wait(uint8_t square_root_of_ms);
/* Every host and local client must have let go. Runs until the target has freed all of theirs. */
void stage_settle(void);
