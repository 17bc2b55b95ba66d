/* Every command of a run, so that what the disk does can be laid to the command that caused it. */
#pragma once

#include "tests/sim/world.h"

struct ledger_entry {
    uint64_t submitted_ns;
    int backend_error;
    bool over; /* its host has been told so: the disk must not hear of it again */
};

/* Empties the ledger, and has it watch the disk. */
void ledger_open(void);
/* Marks the command, in a field that the target ignores. */
struct ledger_entry *ledger_add(struct nvme_command *command);
