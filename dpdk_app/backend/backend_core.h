/* What backends keep on each core: the I/O that it has submitted, wherever that is waiting. */
#pragma once

#include "dpdk_app/backend/uring.h"

/* Any thread may push. Linked by `next`. */
typedef _Atomic(struct backend_io *) io_stack;

/* True if the stack was empty. */
static inline bool io_stack_push(io_stack *stack, struct backend_io *io)
{
    struct backend_io *top = *stack;
    do
        io->next = top;
    while (!atomic_compare_exchange_weak(stack, &top, io));
    return !top;
}

/* Empties the stack into a chain, oldest first. */
static inline struct backend_io *io_stack_take(io_stack *stack)
{
    struct backend_io *oldest = NULL;
    for (struct backend_io *io = atomic_exchange(stack, NULL), *next; io; io = next) {
        next = io->next;
        io->next = oldest;
        oldest = io;
    }
    return oldest;
}

struct backend_core {
    struct core *core;
    struct uring uring;
    struct list timed;    /* by `due_ns` */
    unsigned next_worker; /* only the start of a search */
    io_stack returned;    /* from other threads */
};

/* By core index. */
extern struct backend_core *backend_cores[MAX_CORES];

void backend_core_init(struct backend_core *self, struct core *core);
/* Finishes I/O that has ended. True if there was any. */
bool backend_core_poll(struct backend_core *self);
/* Brackets a sleep. True if it has work that no event will announce. */
bool backend_core_doze(struct backend_core *self, bool dozing);

/* The I/O succeeds at that time. */
void backend_finish_at(struct backend_core *self, struct backend_io *io, uint64_t due_ns);
/* The backend of the volume's base gets it at that time. */
void backend_start_at(struct backend_core *self, struct backend_io *io, uint64_t due_ns);
/* From any thread: has the I/O's `origin` call `resume`, which may be its `done`, with that error.
 */
void backend_return(struct backend_io *io, void (*resume)(struct backend_io *, int), int error);
