/* The fence against stale writes: those that a host has given up on, and sent again. */
#pragma once

#include "dpdk_app/io/queue.h"

/* The caller holds `claim`, and stores the data only if this is true. */
bool fence_admits(struct io_queue *queue, const struct backend_io *io);

/* From any core: its host may have left without a word. It may replace nothing stored after this.
 */
void fence_doubt(struct io_queue *queue);
