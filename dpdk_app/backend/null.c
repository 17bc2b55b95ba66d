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

static void null_close(struct volume *volume)
{
    (void)volume;
}

static bool null_make_room(struct volume *volume, uint64_t bytes, struct failure *why)
{
    (void)volume;
    (void)bytes;
    (void)why;
    return true;
}

bool null_open(struct volume *volume, const struct volume_settings *settings, struct failure *why)
{
    (void)settings;
    (void)why;
    static const struct backend null = {"null", null_submit, null_locate, null_close,
                                        null_make_room};
    volume->backend = &null;
    return true;
}
