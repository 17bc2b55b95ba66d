#include "dpdk_app/backend/backend_core.h"

#include "dpdk_app/runtime/core.h"

struct backend_core *backend_cores[MAX_CORES];

bool backend_core_init(struct backend_core *self, struct core *core)
{
    self->core = core;
    backend_cores[core->index] = self;
    list_init(&self->timed);
    submitters_init(&self->submitters, core->cpu);
    return aio_start(&self->aio);
}

void backend_core_destroy(struct backend_core *self)
{
    submitters_stop(&self->submitters);
    aio_stop(&self->aio);
}

void backend_finish_at(struct backend_core *self, struct backend_io *io, uint64_t due_ns)
{
    struct list *before = self->timed.previous;
    while (before != &self->timed && CONTAINER_OF(before, struct backend_io, link)->due_ns > due_ns)
        before = before->previous;
    io->due_ns = due_ns;
    io->starts = false;
    list_link_between(before, &io->link, before->next);
}

void backend_start_at(struct backend_core *self, struct backend_io *io, uint64_t due_ns)
{
    backend_finish_at(self, io, due_ns);
    io->starts = true;
}

void backend_return(struct backend_io *io, void (*resume)(struct backend_io *, int), int error)
{
    struct backend_core *origin = io->origin;
    io->resume = resume;
    io->error = error;
    io_stack_push(&origin->returned, io);
    core_wake(origin->core);
}

bool backend_core_poll(struct backend_core *self)
{
    bool worked = aio_poll(&self->aio);
    self->core->shares_cpu = self->submitters.running_count || self->aio.in_flight;
    struct backend_io *io;
    while ((io = LIST_FRONT(&self->timed, struct backend_io, link)) &&
           io->due_ns <= self->core->now_ns) {
        list_remove(&io->link);
        if (io->starts)
            io->volume->base->backend->submit(io, self);
        else
            io->done(io, 0);
        worked = true;
    }
    if (!atomic_load_explicit(&self->returned, memory_order_relaxed))
        return worked;
    for (struct backend_io *next = io_stack_take(&self->returned); (io = next);) {
        next = io->next;
        io->resume(io, io->error);
    }
    return true;
}

enum rest backend_core_rest(struct backend_core *self)
{
    if ((self->submitters.started && aio_doze(&self->aio, self->core, true)) || self->returned)
        return REST_NOT;
    return self->submitters.unclaimed_count || !list_empty(&self->timed) ? REST_BRIEFLY
                                                                         : REST_FREELY;
}

void backend_core_rise(struct backend_core *self)
{
    aio_doze(&self->aio, self->core, false);
}
