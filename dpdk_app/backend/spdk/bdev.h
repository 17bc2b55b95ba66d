#pragma once

#include <spdk/bdev.h>

#include "dpdk_app/backend/volume.h"

struct bdev_state {
    struct list link;
    struct spdk_bdev *bdev;
    struct spdk_bdev_desc *descriptor;
    bool needs_own_memory; /* it may use DMA, which reaches only what SPDK has registered */
    bool can_flush, can_discard;
    uintptr_t alignment_mask;
    struct spdk_io_channel *channels[MAX_CORES]; /* by runner */
    struct spdk_bdev_io *loan;                   /* of `memory`, or NULL */
    struct iovec memory;
};

void bdev_submit(struct backend_io *io, struct backend_core *core);
/* On the steward. Returns 0 if `done` will be called, or else a negative errno. */
int bdev_flush(const struct bdev_state *state, spdk_bdev_io_completion_cb done, void *argument);
/* The completion of a request that is an errand. */
void bdev_finish_errand(struct spdk_bdev_io *request, bool succeeded, void *unused);

/* False if the bdev has none to lend. */
bool bdev_borrow_memory(struct bdev_state *state);
void bdev_return_memory(struct bdev_state *state);
void bdev_memory_submit(struct backend_io *io, struct backend_core *core);
const uint8_t *bdev_memory_locate(const struct volume *volume, uint64_t offset);
