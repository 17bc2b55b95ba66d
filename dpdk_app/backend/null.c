/* The null backend: forgets writes and reads zeroes. */
#include <string.h>

#include "dpdk_app/backend/volume.h"

static void null_submit(struct backend_io *io, struct backend_core *core)
{
    (void)core;
    if (io->operation == IO_READ)
        memset(io->buffer, 0, io->bytes);
    io->done(io, 0);
}

static const uint8_t *null_locate(const struct volume *volume, uint64_t offset)
{
    (void)volume;
    (void)offset;
    return volume_zeroes();
}

static bool null_extend(struct volume *volume, uint64_t bytes, struct failure *why)
{
    (void)volume;
    (void)bytes;
    (void)why;
    return true;
}

static bool attach(struct volume *volume, const struct volume_settings *settings,
                   struct failure *why)
{
    (void)settings;
    (void)why;
    static const struct backend null = {"null", null_submit, null_locate, NULL, null_extend};
    volume->backend = &null;
    volume->traits.discard_zeroes = true;
    return true;
}

const struct driver null_driver = {attach};
