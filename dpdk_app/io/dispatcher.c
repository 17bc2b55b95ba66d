/* What the I/O core does in each step of a core. */
#include <errno.h>

#include "common/memory.h"
#include "dpdk_app/io/piece.h"
#include "dpdk_app/io/queue.h"

struct dispatcher *dispatchers[MAX_CORES];

static bool gather(struct poller *poller, struct core *core)
{
    (void)core;
    struct dispatcher *self = CONTAINER_OF(poller, struct dispatcher, gatherer);
    bool worked = backend_core_poll(&self->backends);
    worked |= throttle_poll(self);
    return pieces_poll(self) || worked;
}

static bool serve(struct poller *poller, struct core *core)
{
    struct dispatcher *self = CONTAINER_OF(poller, struct dispatcher, server);
    io_queues_sweep(self);
    bool worked = scheduler_run_turn(&self->scheduler, core->now_ns);
    submitters_flush(&self->backends.submitters);
    io_queues_depart(self);
    return worked || scheduler_has_work(&self->scheduler);
}

static enum rest rest(struct poller *poller, const struct core *core)
{
    (void)core;
    struct dispatcher *self = CONTAINER_OF(poller, struct dispatcher, gatherer);
    bool unannounced = !list_empty(&self->awaited_devices) || !list_empty(&self->range_waiters) ||
                       !list_empty(&self->throttled);
    enum rest most = backend_core_rest(&self->backends);
    return self->sweep_due ? REST_NOT : MIN(most, unannounced ? REST_BRIEFLY : REST_FREELY);
}

static void rise(struct poller *poller)
{
    backend_core_rise(&CONTAINER_OF(poller, struct dispatcher, gatherer)->backends);
}

bool dispatchers_create(struct failure *why)
{
    for (unsigned i = 0; i < core_count; i++) {
        struct dispatcher *self = dispatchers[i] = memory_reserve(sizeof(*self));
        if (!self)
            return FAIL(why, -ENOMEM, "no memory for a core's dispatcher");
        self->core = cores[i];
        list_init(&self->queues);
        list_init(&self->leaving);
        list_init(&self->awaited_devices);
        list_init(&self->range_waiters);
        list_init(&self->held);
        list_init(&self->throttled);
        scheduler_init(&self->scheduler);
        self->scheduler.has_peers = i && core_count > 2;
        if (!backend_core_init(&self->backends, cores[i]) ||
            (i && !buffer_arena_init(&self->arena)))
            return FAIL(why, -errno, "cannot set up core %u: %s", i, strerror(errno));
        self->gatherer = (struct poller){.poll = gather, .rest = rest, .rise = rise};
        self->server.poll = serve;
        core_add_poller(cores[i], &self->gatherer);
        cores[i]->server = &self->server;
    }
    return true;
}

void dispatchers_destroy(void)
{
    for (unsigned i = 0; i < core_count; i++) {
        backend_core_destroy(&dispatchers[i]->backends);
        buffer_arena_destroy(&dispatchers[i]->arena);
        memory_release(dispatchers[i], sizeof(*dispatchers[i]));
    }
}
