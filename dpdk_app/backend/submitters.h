/*
 * Any system call on a file can sleep, even one that asks not to: ext4 reads extent blocks there,
 * and FUSE waits for its daemon. So a core hands such calls, a batch at a time, to a thread on its
 * own CPU. If that sleeps, the kernel runs the core again, and another thread takes the other
 * lines.
 */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "dpdk_app/backend/io_stack.h"

enum { MAX_SUBMITTED_BATCH = 64 };

/* Calls that may wait for each other. Of one core's, one batch is under way at a time. */
struct line {
    /* May sleep. It must not touch an I/O, or its volume, that it has handed on. */
    void (*run)(struct backend_io **batch, unsigned count);
};

/* One core's. */
struct submitters {
    int cpu; /* or -1 */
    atomic_bool started;
    io_stack handed;
    atomic_uint unclaimed_count;                          /* of I/Os that no thread has taken */
    atomic_uint looking_count, idle_count, running_count; /* of threads */
    atomic_bool stopping;
    sem_t wake;

    pthread_mutex_t lock; /* for what follows. The core never takes it */
    pthread_cond_t ended;
    unsigned thread_count;
    struct list unclaimed, running;
};

void submitters_init(struct submitters *self, int cpu);
/* Control core: before the first I/O. False if no thread starts. */
bool submitters_start(struct submitters *self);
/* When they have nothing left to do. */
void submitters_stop(struct submitters *self);

/* On the core. No thread hears of it until the next flush. */
void submitters_add(struct submitters *self, const struct line *line, struct backend_io *io);
/* In every step, until `unclaimed_count` is 0. */
void submitters_flush(struct submitters *self);
