/* The delay backend: memory that takes as long as a device with one queue and several channels. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/backend/backend_core.h"
#include "dpdk_app/backend/ram.h"

struct delay_model {
    struct delay_settings settings;
    _Atomic uint64_t spent_until_ns; /* its allowance is */
    struct channel {
        _Atomic uint64_t free_at_ns, writes_until_ns;
    } channels[];
};

/* An allowance comes at the start of each period. Returns when the command has had its part. */
static uint64_t pass_limit(struct delay_model *model, const struct backend_io *io, uint64_t now_ns)
{
    const struct delay_settings *settings = &model->settings;
    uint64_t cost_ns = settings->limit_iops ? NS_PER_SECOND / settings->limit_iops : 0;
    if (settings->limit_bytes_per_s && io_moves_data(io))
        cost_ns = MAX(cost_ns, io->bytes * NS_PER_SECOND / settings->limit_bytes_per_s);
    if (!cost_ns)
        return now_ns;
    uint64_t seen_ns = model->spent_until_ns, from_ns;
    do
        from_ns = MAX(seen_ns, now_ns - now_ns % settings->limit_period_ns);
    while (!atomic_compare_exchange_weak(&model->spent_until_ns, &seen_ns, from_ns + cost_ns));
    return MAX(now_ns, from_ns - from_ns % settings->limit_period_ns);
}

static uint64_t service_ns(const struct delay_model *model, const struct backend_io *io,
                           uint64_t start_ns)
{
    const struct delay_settings *settings = &model->settings;
    uint64_t ns = io_moves_data(io) ? io->bytes * NS_PER_SECOND / settings->channel_bytes_per_s : 0;
    if (io->operation != IO_READ)
        return ns + settings->write_ns;
    for (unsigned i = 0; settings->write_penalty_ns && i < settings->channels; i++)
        ns += model->channels[i].writes_until_ns > start_ns ? settings->write_penalty_ns : 0;
    return ns + settings->read_ns;
}

/* Returns when the first channel to be free has finished it. */
static uint64_t take_channel(struct delay_model *model, const struct backend_io *io,
                             uint64_t now_ns)
{
    for (;;) {
        struct channel *first = model->channels, *end = first + model->settings.channels;
        for (struct channel *other = first + 1; other < end && first->free_at_ns > now_ns; other++)
            first = other->free_at_ns < first->free_at_ns ? other : first;
        uint64_t seen_ns = first->free_at_ns, start_ns = MAX(seen_ns, now_ns);
        uint64_t end_ns = start_ns + service_ns(model, io, start_ns);
        if (!atomic_compare_exchange_strong(&first->free_at_ns, &seen_ns, end_ns))
            continue;
        if (io->operation == IO_WRITE)
            first->writes_until_ns = end_ns;
        return end_ns;
    }
}

static void delay_submit(struct backend_io *io, struct backend_core *core)
{
    struct delay_model *model = io->volume->device->model;
    ram_transfer(io);
    backend_finish_at(core, io, take_channel(model, io, pass_limit(model, io, core->core->now_ns)));
}

static bool attach(struct volume *volume, const struct volume_settings *settings,
                   struct failure *why)
{
    static const struct backend backend = {"delay", delay_submit, NULL, ram_close, ram_extend};
    const struct delay_settings *wanted = &settings->delay;
    struct device *device = volume->device = device_by_name(settings->device ?: settings->name);
    if (device && !device->model &&
        (device->model =
             calloc(1, sizeof(*device->model) + wanted->channels * sizeof(struct channel))))
        device->model->settings = *wanted;
    if (!device || !device->model)
        return FAIL(why, -ENOMEM, "no memory for the volume");
    if (memcmp(&device->model->settings, wanted, sizeof(*wanted)) != 0)
        return FAIL(why, -EINVAL,
                    "volumes on device \"%s\" must have the same channels, times and limits",
                    device->name);
    if (!ram_attach(volume, settings, why))
        return false;
    volume->backend = &backend;
    return true;
}

const struct driver delay_driver = {attach};
