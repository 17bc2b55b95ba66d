/* What the I/O core does in each step of a core. */
#include <errno.h>

#include "common/memory.h"
#include "dpdk_app/io/queue.h"

struct dispatcher *dispatchers[MAX_CORES];

static bool gather(struct poller *poller, struct core *core)
{
    (void)core;
    struct dispatcher *self = CONTAINER_OF(poller, struct dispatcher, gatherer);
    bool worked = backend_core_poll(&self->backends);
    worked |= throttle_poll(self);
    return dispatcher_poll_ranges(self) || worked;
}

static bool serve(struct poller *poller, struct core *core)
{
    struct dispatcher *self = CONTAINER_OF(poller, struct dispatcher, server);
    io_queues_sweep(self);
    bool worked = scheduler_run_turn(&self->scheduler, core->now_ns);
    uring_flush(&self->backends.uring);
    io_queues_depart(self);
    return worked || scheduler_has_work(&self->scheduler);
}

static enum rest rest(struct poller *poller, const struct core *core)
{
    (void)core;
    struct dispatcher *self = CONTAINER_OF(poller, struct dispatcher, gatherer);
    bool unannounced = backend_core_doze(&self->backends, true) ||
                       !list_empty(&self->range_waiters) || !list_empty(&self->throttled);
    if (self->sweep_due || self->backends.returned)
        return REST_NOT;
    return unannounced ? REST_BRIEFLY : REST_FREELY;
}

static void rise(struct poller *poller)
{
    backend_core_doze(&CONTAINER_OF(poller, struct dispatcher, gatherer)->backends, false);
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
        list_init(&self->range_waiters);
        list_init(&self->throttled);
        scheduler_init(&self->scheduler);
        self->scheduler.has_peers = i && core_count > 2;
        backend_core_init(&self->backends, cores[i]);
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
        uring_destroy(&dispatchers[i]->backends.uring);
        memory_release(dispatchers[i], sizeof(*dispatchers[i]));
    }
}
