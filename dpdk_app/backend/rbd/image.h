/*
 * A Ceph image as a volume. librbd allocates and takes locks, so no core calls it. An image has two
 * threads: its keeper makes the calls that block, and its porter starts I/O and minds the lease.
 */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>

#include "dpdk_app/backend/backend_core.h"
#include "dpdk_app/backend/rbd/meeting.h"

struct image {
    struct image_address address;
    char name[CEPH_NAME_BYTES], backing[CEPH_NAME_BYTES];
    uuid_t uuid;
    uint32_t block_bytes;
    pthread_t keeper, porter;
    sem_t keeper_wake, porter_wake, opened;
    struct failure failure; /* if it could not be opened */
    atomic_uint references; /* the volume's and the keeper's */
    atomic_bool closing, porter_ends;

    /* The keeper's. */
    struct session session;
    struct meeting meeting;
    struct succession succession;
    bool is_alone; /* it is read-only, and may not write to the pool, so it meets nobody */
    struct failure trouble;

    /* The porter uses the session only under this lock, and only while `is_watching`. */
    pthread_mutex_t porter_lock;
    atomic_bool is_watching;
    atomic_bool is_fenced; /* Ceph has refused I/O as no longer the owner's */
    atomic_uint tenure;    /* that it serves, or 0 */
    _Atomic uint64_t lease_ends_ns, troubled_ns;
    io_stack queued;
    pthread_mutex_t flights_lock;
    struct list flights; /* the I/O that Ceph has */

    /* Between the keeper, Ceph's threads and the control core. No JSON changes once it is here. */
    pthread_mutex_t news_lock;
    atomic_bool has_news;
    struct news {
        json_t *peers, *tells;
        bool has_more_to_tell, sees_holder;
        char *note; /* as `noted_tenure` found it, until the control core takes it */
        uint32_t noted_tenure;
        unsigned seat;
        uint64_t bytes;
    } news;

    struct sharing sharing; /* the control core's */
};

/* image.c */
void image_release(struct image *image);

static inline void image_announce(struct image *image)
{
    image->has_news = true;
    core_wake(CONTROL_CORE);
}

/* False if the time came first. */
static inline bool await_until(sem_t *semaphore, uint64_t deadline_ns)
{
    struct timespec deadline = timespec_of(deadline_ns);
    return TEMP_FAILURE_RETRY(sem_clockwait(semaphore, CLOCK_MONOTONIC, &deadline)) == 0;
}

/* keeper.c */
void *keeper_run(void *image);

/* porter.c */
void *porter_run(void *image);
void image_submit(struct backend_io *io, struct backend_core *core);
void image_keep_note(struct backend_io *io, struct backend_core *core);
/* The rest are for the keeper. Ends the tenure; with `abandons`, also returns the I/O that Ceph
 * has. */
void porter_stop_serving(struct image *image, bool abandons);
/* False while the lease has run out. */
bool porter_serve(struct image *image, uint32_t tenure);
void porter_set_watching(struct image *image, bool is_watching);
bool porter_is_idle(struct image *image);
