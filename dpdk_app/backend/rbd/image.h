#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "dpdk_app/backend/backend_core.h"
#include "dpdk_app/backend/rbd/session.h"

/* librbd allocates and takes locks, so only the image's own thread, its keeper, calls it. */
struct image {
    struct image_address address;
    char name[CEPH_NAME_BYTES], backing[CEPH_NAME_BYTES];
    uint32_t block_bytes;
    uint64_t bytes;
    struct session session;

    pthread_t keeper;
    sem_t wake, opened;
    struct failure failure; /* if it could not be opened */
    atomic_uint references; /* the volume's and the keeper's */
    atomic_bool closing;

    atomic_bool owned;
    atomic_bool fenced;    /* Ceph has refused I/O as no longer the owner's */
    atomic_bool must_drop; /* its hosts */
    io_stack queued, refused;
    /* The control core's. */
    struct list link;
    const struct volume *volume;
};

void image_submit(struct backend_io *io, struct backend_core *core);
/* The keeper's. */
void image_start_queued(struct image *image);
void image_disown(struct image *image);
/* On the control core: drops the hosts of a disowned image, and then ends their I/O. */
bool image_turn_away(struct image *image);
