/* A new simulated target for each input, for the fuzzers that need one. */
#pragma once

#include "tests/fuzz/script.h"
#include "tests/sim/world.h"

/* A path in this process's own folder, which goes at exit. The next call reuses it. */
const char *stage_path(const char *name);

/* The script's first step chooses the backend, the cores and the PDU engine. */
void stage_open(struct script *script);
/* Runs the target until it has nothing to do, or for a bounded while. */
void stage_run(void);
/* Whether a read or a write has reached the backend. */
bool stage_moved_data(void);
void stage_wait(uint8_t square_root_of_ms);
/* Every host and local client must have let go. Runs until the target has freed all of theirs. */
void stage_settle(void);
