#pragma once

#include "dpdk_app/backend/volume.h"

struct file_state {
    int fd;
    bool direct;
    uint64_t extended_from_bytes; /* its size before room was made, or 0 */
    /* Linux reports lost writeback once and then forgets it; no later flush may succeed. */
    atomic_int flush_error;
};

/* A block device's own, or else 512. */
unsigned file_block_bytes(const char *path);
void file_submit(struct backend_io *io, struct backend_core *core);
/* What a worker does. */
int file_run_blocking(struct backend_io *io);
