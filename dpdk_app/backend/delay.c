/* The delay backend: memory that takes as long as a device with one queue and several channels. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/backend/backend_core.h"
#include "dpdk_app/backend/ram.h"

struct delay_model {
    struct delay_settings settings;
    _Atomic uint64_t free_at_ns[];
};

static uint64_t service_ns(const struct delay_settings *settings, const struct backend_io *io)
{
    bool moves_data = io->operation == IO_READ || io->operation == IO_WRITE;
    return (io->operation == IO_READ ? settings->read_ns : settings->write_ns) +
           (moves_data ? io->bytes * NS_PER_SECOND / settings->channel_bytes_per_s : 0);
}

/* Returns when the first channel to be free has finished it. */
static uint64_t take_channel(struct delay_model *model, uint64_t duration_ns, uint64_t now_ns)
{
    for (;;) {
        _Atomic uint64_t *first = model->free_at_ns;
        for (unsigned i = 1; i<model->settings.channels && * first> now_ns; i++)
            first = model->free_at_ns[i] < *first ? &model->free_at_ns[i] : first;
        uint64_t seen_ns = *first, end_ns = MAX(seen_ns, now_ns) + duration_ns;
        if (atomic_compare_exchange_strong(first, &seen_ns, end_ns))
            return end_ns;
    }
}

static void delay_submit(struct backend_io *io, struct backend_core *core)
{
    struct delay_model *model = io->volume->device->model;
    ram_transfer(io);
    backend_finish_at(core, io,
                      take_channel(model, service_ns(&model->settings, io), core->core->now_ns));
}

static bool attach(struct volume *volume, const struct volume_settings *settings,
                   struct failure *why)
{
    static const struct backend backend = {"delay", delay_submit, NULL, ram_close, ram_extend};
    const struct delay_settings *wanted = &settings->delay;
    struct device *device = volume->device = device_by_name(settings->device ?: settings->name);
    if (device && !device->model &&
        (device->model = calloc(1, sizeof(*device->model) + wanted->channels * sizeof(uint64_t))))
        device->model->settings = *wanted;
    if (!device || !device->model)
        return FAIL(why, -ENOMEM, "no memory for the volume");
    if (memcmp(&device->model->settings, wanted, sizeof(*wanted)) != 0)
        return FAIL(why, -EINVAL, "volumes on device \"%s\" must have the same channels and times",
                    device->name);
    if (!ram_attach(volume, settings, why))
        return false;
    volume->backend = &backend;
    return true;
}

const struct driver delay_driver = {attach};
