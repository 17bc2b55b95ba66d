#pragma once

#include "dpdk_app/backend/volume.h"

struct file_state {
    int fd;
    bool direct;
    /* Linux reports lost writeback once and then forgets it; no later flush may succeed. */
    atomic_int flush_error;
};

void file_submit(struct backend_io *io, struct backend_core *core);
/* What a worker does. */
int file_run_blocking(struct backend_io *io);
