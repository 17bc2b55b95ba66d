/* SPDK's delay bdev: another volume, whose commands start late. It shares that one's state. */
#include <errno.h>
#include <rte_random.h>

#include "dpdk_app/backend/backend_core.h"

static void submit(struct backend_io *io, struct backend_core *core)
{
    const struct volume *volume = io->volume;
    uint64_t added_ns =
        io_moves_data(io) ? volume->added.ns[io->operation][rte_rand_max(100) == 0] : 0;
    backend_start_at(core, io, core->core->now_ns + added_ns);
}

static bool attach(struct volume *volume, const struct volume_settings *settings,
                   struct failure *why)
{
    static const struct backend backend = {"delayed", submit};
    struct volume *base = settings->base;
    if (base->claimed || base->base || base->phase != VOLUME_OPEN || base->awaits_closing)
        return FAIL(why, -EBUSY, "volume \"%s\" is in use, or is delayed already", base->name);
    volume->device = base->device ?: device_by_name(settings->name);
    volume->state = base->state;
    volume->sharing = base->sharing;
    volume->added = settings->added;
    volume->traits = base->traits;
    volume->writable = base->writable;
    volume->is_capped = base->is_capped;
    volume->base = base;
    base->stacked = volume;
    volume->backend = &backend;
    return base->claimed = true;
}

const struct driver added_latency_driver = {attach};
