/* What backends keep on each core: the I/O that it has submitted, wherever that is waiting. */
#pragma once

#include "dpdk_app/backend/uring.h"

struct backend_core {
    struct core *core;
    uint64_t now_ns;
    struct uring uring;
    struct list timed;                     /* by `due_ns` */
    unsigned next_worker;                  /* only the start of a search */
    _Atomic(struct backend_io *) returned; /* a stack, from workers */
};

void backend_core_init(struct backend_core *self, struct core *core);
/* Finishes I/O that has ended. True if there was any. */
bool backend_core_poll(struct backend_core *self);
/* Brackets a sleep. True if it has work that no event will announce. */
bool backend_core_doze(struct backend_core *self, bool dozing);

/* The I/O succeeds at that time. */
void backend_finish_at(struct backend_core *self, struct backend_io *io, uint64_t due_ns);
/* The backend of the volume's base gets it at that time. */
void backend_start_at(struct backend_core *self, struct backend_io *io, uint64_t due_ns);
/* From any thread: gives the I/O, with its `error` set, back to the core that submitted it. */
void backend_return(struct backend_core *self, struct backend_io *io);
