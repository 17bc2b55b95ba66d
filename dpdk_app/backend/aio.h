/*
 * One core's share of Linux's asynchronous I/O. The disk's interrupt writes each result to memory
 * that the core polls. io_uring would have to wake the submitting thread to do that.
 */
#pragma once

#include <linux/aio_abi.h>
#include <pthread.h>

#include "dpdk_app/backend/backend.h"
#include "dpdk_app/runtime/core.h"

enum { MAX_AIO_CONTEXTS = 64 };

struct aio {
    atomic_uint in_flight;
    atomic_uint context_count; /* they are made as needed, so that a stalled disk cannot fill all */
    pthread_mutex_t growing;
    int event_fd; /* every result signals it, but the core listens only while it sleeps */
    bool dozing;
    struct watcher watcher;
    struct aio_context {
        struct aio_ring *ring;
        atomic_uint used_count;
    } contexts[MAX_AIO_CONTEXTS];
};

/* False if it gets no descriptor. */
bool aio_start(struct aio *aio);
void aio_stop(struct aio *aio);

/*
 * From any thread; it may sleep. Each block's data is an I/O, whose `resume` gets the result.
 * Returns how many the kernel took, from the first, or the negative errno of the first.
 */
int aio_submit(struct aio *aio, struct iocb **blocks, unsigned count);
bool aio_poll(struct aio *aio);
/* Brackets a sleep. True if a result has come already. */
bool aio_doze(struct aio *aio, struct core *core, bool dozing);
