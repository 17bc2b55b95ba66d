/* What backends keep on each core: the I/O that it has submitted, wherever that is waiting. */
#pragma once

#include "dpdk_app/backend/aio.h"
#include "dpdk_app/backend/submitters.h"
#include "dpdk_app/backend/volume.h"

struct backend_core {
    struct core *core;
    struct submitters submitters;
    struct aio aio;
    struct list timed;    /* by `due_ns` */
    unsigned next_worker; /* only the start of a search */
    io_stack returned;    /* from other threads */
};

/* By core index. */
extern struct backend_core *backend_cores[MAX_CORES];

bool backend_core_init(struct backend_core *self, struct core *core);
void backend_core_destroy(struct backend_core *self);
/* Finishes I/O that has ended. True if there was any. */
bool backend_core_poll(struct backend_core *self);
/* These bracket a sleep. */
enum rest backend_core_rest(struct backend_core *self);
void backend_core_rise(struct backend_core *self);

/* The I/O succeeds at that time. */
void backend_finish_at(struct backend_core *self, struct backend_io *io, uint64_t due_ns);
/* The backend of the volume's base gets it at that time. */
void backend_start_at(struct backend_core *self, struct backend_io *io, uint64_t due_ns);
/* From any thread: has the I/O's `origin` call `resume`, which may be its `done`, with that error.
 */
void backend_return(struct backend_io *io, void (*resume)(struct backend_io *, int), int error);
