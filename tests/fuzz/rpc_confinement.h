/*
 * Keeps fuzzed RPC from others' files, devices, ports, plug-ins, listeners and eBPF, and bounds its
 * memory. The linker's --wrap puts it in the target's way.
 */
#pragma once

#include "tests/fuzz/script.h"

/*
 * The keyring can open only "/0" to "/3", which stand for files in the fuzzer's own folder. This
 * writes one. With KEY_FILE_PUBLIC in the number, it is open to the group.
 */
enum { KEY_FILE_COUNT = 4, KEY_FILE_PUBLIC = 0x80 };
void confinement_write_key(uint8_t number, struct script text);

/* After the target has been destroyed: forgets what RPC keeps for the life of a process. */
void confinement_reset(void);
/* Before the target goes: drops what RPC keeps beside its tenants and volumes. */
void confinement_forget_objects(void);
