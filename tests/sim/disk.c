/*
 * Two backends that make no write atomic: memory whose copies are interrupted, and a slow device.
 * Either may fail after any whole number of blocks.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/world.h"

enum { MAX_IN_FLIGHT = 4096 };

struct disk_observer disk_observer;

static struct flight {
    struct backend_io *io;
    const struct backend_core *owner;
    uint32_t stop_bytes;
    int error;
} flights[MAX_IN_FLIGHT];
static unsigned flight_count;

static struct flight plan(struct backend_io *io, const struct backend_core *owner)
{
    static const int errors[] = {EIO, ENOMEM, ENOSPC, EDQUOT, EROFS};
    enum { READ_ERROR_COUNT = 2 };
    struct flight flight = {io, owner, io->bytes};
    io->done_bytes = 0;
    if (world.disk_error_odds && !random_below(world.disk_error_odds)) {
        unsigned choices = io->operation == IO_READ ? READ_ERROR_COUNT : ARRAY_LENGTH(errors);
        flight.error = -errors[random_below(choices)];
        flight.stop_bytes = random_below(io->bytes / world.block_bytes + 1) * world.block_bytes;
        world.partial_writes +=
            io->operation == IO_WRITE && flight.stop_bytes && flight.stop_bytes < io->bytes;
    }
    if (sabotage == SABOTAGE_FORGETFUL && io->operation == IO_WRITE && !random_below(20))
        flight.stop_bytes = 0;
    return flight;
}

static void move_some(struct backend_io *io, uint32_t bytes)
{
    if (!bytes)
        return;
    if (disk_observer.moving)
        disk_observer.moving(io);
    uint8_t *place = world.disk + io->offset + io->done_bytes;
    if (io->operation == IO_READ)
        memcpy(io->buffer + io->done_bytes, place, bytes);
    else if (io->operation == IO_WRITE)
        memcpy(place, io->buffer + io->done_bytes, bytes);
    else
        memset(place, 0, bytes);
    io->done_bytes += bytes;
}

static void finish(struct flight flight)
{
    if (disk_observer.finished)
        disk_observer.finished(flight.io, flight.error);
    if (sabotage == SABOTAGE_MUTE && !random_below(100))
        return;
    if (sabotage == SABOTAGE_SWALLOWED)
        flight.error = 0;
    if (sabotage == SABOTAGE_MISREPORTED && flight.error)
        flight.error = -EIO;
    flight.io->done(flight.io, flight.error);
}

static void memory_submit(struct backend_io *io, struct backend_core *core)
{
    struct flight flight = plan(io, core);
    move_some(io, random_below(flight.stop_bytes + 1));
    world_preempt();
    move_some(io, flight.stop_bytes - io->done_bytes);
    finish(flight);
}

static const uint8_t *memory_locate(const struct volume *volume, uint64_t offset)
{
    (void)volume;
    return world.disk + offset;
}

static void device_submit(struct backend_io *io, struct backend_core *core)
{
    if (io->volume->gate_state >= GATE_WAITS || io->tenure != io->volume->tenure)
        violation("a command reached the disk of a target that does not own it");
    if (flight_count == MAX_IN_FLIGHT)
        violation("the device's depth has no bound");
    flights[flight_count++] = plan(io, core);
}

unsigned disk_in_flight(void)
{
    return flight_count;
}

void disk_advance(void)
{
    if (!flight_count || world.disk_frozen)
        return;
    const struct flight *flight = &flights[random_below(flight_count)];
    uint32_t rest = flight->stop_bytes - flight->io->done_bytes;
    move_some(flight->io, random_below(2) ? rest : random_below(rest + 1));
}

void disk_lose_tenure(void)
{
    for (struct flight *each = flights; each < flights + flight_count; each++) {
        each->stop_bytes = MIN(each->stop_bytes, roundup(each->io->done_bytes, world.block_bytes));
        each->error = each->error ?: -EREMOTE;
    }
}

void disk_complete(struct core *core)
{
    for (unsigned i = flight_count; i-- > 0;) {
        struct flight flight = flights[i];
        if (flight.owner == backend_cores[core->index] &&
            flight.io->done_bytes == flight.stop_bytes) {
            flights[i] = flights[--flight_count];
            finish(flight);
        }
    }
}

static void disk_close(struct volume *volume)
{
    (void)volume;
    free(world.disk);
}

static bool attach_memory(struct volume *volume, const struct volume_settings *settings,
                          struct failure *why)
{
    static const struct backend backend = {"memory", memory_submit, memory_locate, disk_close};
    volume->backend = &backend;
    world.disk = calloc(settings->bytes, 1);
    return world.disk || FAIL(why, -1, "out of memory");
}

static bool attach_device(struct volume *volume, const struct volume_settings *settings,
                          struct failure *why)
{
    static const struct backend backend = {"device", device_submit, NULL, disk_close};
    bool opened = attach_memory(volume, settings, why);
    volume->backend = &backend;
    volume->device = device_by_name("device");
    return opened;
}

const struct driver sim_memory_driver = {attach_memory}, sim_device_driver = {attach_device};
