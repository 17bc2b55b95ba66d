/* Reads a piece, and compares it with a host's data: for a Compare, and before a fused Write. */
#pragma once

#include "dpdk_app/io/request.h"

/* So that the buffer comes from the allocator's own lists, and never from the kernel. */
#define MAX_COMPARED_BYTES ((size_t)32 * KIB)

/* The request holds its range. `done` gets 0, -EILSEQ if they differ, or the backend's error. */
void comparison_start(struct request *request, void (*done)(struct backend_io *, int));
