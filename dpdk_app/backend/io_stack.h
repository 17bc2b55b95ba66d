/* Hands I/O from one thread to another, without a lock. */
#pragma once

#include <stdatomic.h>

#include "dpdk_app/backend/backend.h"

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
