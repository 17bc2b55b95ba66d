/*
 * SPDK's threads. Each data core polls one, which moves that core's data. The steward has a thread
 * of its own: it is SPDK's application thread, and does whatever a bdev module may block in.
 */
#pragma once

#include <spdk/thread.h>
#include <stdalign.h>

#include "dpdk_app/backend/backend_core.h"
#include "dpdk_app/runtime/core.h"

struct runner {
    alignas(CACHE_LINE_BYTES) struct poller poller;
    struct spdk_thread *thread;
    struct spdk_iobuf_channel buffers;
    bool has_buffers;
    unsigned in_flight;
};

/* By core index. The steward stands in for the control core. */
extern struct runner runners[MAX_CORES];
#define STEWARD (&runners[0])

/* Returns 0 or a negative errno. */
int runners_start(void);
void runners_stop(void);

/* From any thread. */
void steward_post(spdk_msg_fn function, void *argument);

/*
 * For one thread at a time, and no data core: starts `errand` on a runner, and returns what it
 * gives to errand_finish, then or later.
 */
int errand_run(struct runner *runner, spdk_msg_fn errand, void *argument);
void errand_finish(int result);
/* The same on each runner, the steward last. Returns the first failure. */
int errand_run_everywhere(spdk_msg_fn errand, void *argument);
struct runner *errand_runner(void);
