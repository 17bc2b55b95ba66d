/* Two backends that make no write atomic: memory whose copies are interrupted, and a slow device.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/sim/world.h"

enum { MAX_IN_FLIGHT = 4096 };

static struct flight {
    struct backend_io *io;
    const struct backend_core *owner;
} flights[MAX_IN_FLIGHT];
static unsigned flight_count;

static void move_some(struct backend_io *io, uint32_t bytes)
{
    uint8_t *place = world.disk + io->offset + io->done_bytes;
    if (io->operation == IO_READ)
        memcpy(io->buffer + io->done_bytes, place, bytes);
    else if (io->operation == IO_WRITE)
        memcpy(place, io->buffer + io->done_bytes, bytes);
    else
        memset(place, 0, bytes);
    io->done_bytes += bytes;
}

static void memory_submit(struct backend_io *io, struct backend_core *core)
{
    (void)core;
    io->done_bytes = 0;
    move_some(io, random_below(io->bytes + 1));
    world_preempt();
    move_some(io, io->bytes - io->done_bytes);
    io->done(io, 0);
}

static const uint8_t *memory_locate(const struct volume *volume, uint64_t offset)
{
    (void)volume;
    return world.disk + offset;
}

static void device_submit(struct backend_io *io, struct backend_core *core)
{
    if (flight_count == MAX_IN_FLIGHT)
        violation("the device's depth has no bound");
    io->done_bytes = 0;
    flights[flight_count++] = (struct flight){io, core};
}

unsigned disk_in_flight(void)
{
    return flight_count;
}

void disk_advance(void)
{
    if (!flight_count || world.disk_frozen)
        return;
    struct backend_io *io = flights[random_below(flight_count)].io;
    uint32_t rest = io->bytes - io->done_bytes;
    move_some(io, random_below(2) ? rest : random_below(rest + 1));
}

void disk_complete(struct core *core)
{
    for (unsigned i = flight_count; i-- > 0;) {
        struct backend_io *io = flights[i].io;
        if (flights[i].owner == &core->dispatcher.backends && io->done_bytes == io->bytes) {
            flights[i] = flights[--flight_count];
            io->done(io, 0);
        }
    }
}

static void disk_close(struct volume *volume)
{
    (void)volume;
    free(world.disk);
}

bool sim_memory_open(struct volume *volume, const struct volume_settings *settings,
                     struct failure *why)
{
    static const struct backend backend = {"memory", memory_submit, memory_locate, disk_close};
    volume->backend = &backend;
    world.disk = calloc(settings->bytes, 1);
    return world.disk || FAIL(why, -1, "out of memory");
}

bool sim_device_open(struct volume *volume, const struct volume_settings *settings,
                     struct failure *why)
{
    static const struct backend backend = {"device", device_submit, NULL, disk_close};
    bool opened = sim_memory_open(volume, settings, why);
    volume->backend = &backend;
    volume->device = device_by_name("device");
    return opened;
}
