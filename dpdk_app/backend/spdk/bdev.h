#pragma once

#include <pthread.h>
#include <spdk/bdev.h>

#include "dpdk_app/backend/volume.h"

struct bdev_state {
    struct list link;
    struct spdk_bdev *bdev;
    struct spdk_bdev_desc *descriptor;
    bool needs_own_memory; /* it may use DMA, which reaches only what SPDK has registered */
    bool can_discard;
    bool reads_nothing; /* it leaves a buffer as it was, which may be with another tenant's data */
    /* What a flush goes to: the bdev, or the disk of its store of logical volumes. NULL for none.
     */
    struct spdk_bdev_desc *flushed;
    struct spdk_io_channel *flush_channel;
    char device[128], backing[64];
    uintptr_t alignment_mask;
    struct spdk_io_channel *channels[MAX_CORES]; /* by runner */
    struct spdk_bdev_io *loan;                   /* of `memory`, or NULL */
    struct iovec memory;
};

/* Volumes open, grow and close in the background, one at a time. */
extern pthread_mutex_t bdev_lock;

void bdev_examine(const struct volume *volume, struct findings *findings);
bool bdev_extend(struct volume *volume, uint64_t bytes, struct failure *why);

void bdev_submit(struct backend_io *io, struct backend_core *core);
/* The completion of a request that is an errand. */
void bdev_finish_errand(struct spdk_bdev_io *request, bool succeeded, void *unused);

/* False if the bdev has none to lend. */
bool bdev_borrow_memory(struct bdev_state *state);
void bdev_return_memory(struct bdev_state *state);
void bdev_memory_submit(struct backend_io *io, struct backend_core *core);
const uint8_t *bdev_memory_locate(const struct volume *volume, uint64_t offset);
