/*
 * Keeps fuzzed RPC from files, devices, ports, plug-ins, listeners and eBPF, and bounds its
 * memory. The linker's --wrap puts it in the target's way.
 */
#pragma once

/* After the target has been destroyed: forgets what RPC keeps for the life of a process. */
void confinement_reset(void);
