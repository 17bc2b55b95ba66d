#include "dpdk_app/backend/mirror.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "dpdk_app/backend/backend_core.h"
#include "dpdk_app/backend/dirty_map.h"

enum { CARRIERS = 4, BUFFERS_BYTES = CARRIERS * MAX_TRANSFER_BYTES, LAST_GRANULES = 64 };
#define LONGEST_SLOWING_NS (500 * NS_PER_MS)
#define PATIENCE_S 5 /* for a disk, while hosts wait */

/* Takes one run of granules from the source to the destination. */
struct carrier {
    struct mirror *mirror;
    bool is_busy;
    struct backend_io io;
    struct device_command in_device;
};

struct mirror {
    struct mirror_facts facts;
    struct list link;
    struct dirty_map dirty;
    struct background_job mapping;
    uint64_t cursor;
    unsigned busy_count; /* of carriers, or the mapping */
    int64_t dirty_limit; /* in half granules: each that is copied pays for half a new one */
    uint64_t progress_ns, unslowed_ns;
    uint8_t *buffers;
    struct carrier carriers[CARRIERS];
};

static struct list mirrors = {&mirrors, &mirrors};
static struct list awaited_devices = {&awaited_devices, &awaited_devices};
static const struct standing standing = {.weight = 1};
static struct device_user user = {NULL, LANE_THROUGHPUT, OWN_WORK_TENANT, &standing,
                                  &awaited_devices};

const struct mirror_facts *mirror_facts(const struct mirror *mirror)
{
    return &mirror->facts;
}

uint64_t mirror_left_bytes(const struct mirror *mirror)
{
    return MAX(mirror->dirty.dirty_count, 0) * DIRTY_GRANULE_BYTES;
}

static void stop(struct mirror *mirror, enum mirror_stage stage)
{
    struct volume *source = mirror->facts.source;
    mirror->facts.stage = stage;
    source->dirty = NULL;
    /* One that is being removed may have a successor already, so it takes no more writes. */
    if (list_linked(&source->link))
        volume_hold(source, HOLD_NONE);
}

static void fail(struct mirror *mirror, const struct volume *volume, int error, const char *cause)
{
    if (mirror->facts.stage >= MIRROR_LEVEL)
        return;
    failure_set(&mirror->facts.why, error, "cannot copy %s %s: %s",
                volume == mirror->facts.source ? "from" : "to", volume->path, cause);
    stop(mirror, MIRROR_FAILED);
}

void mirror_end(struct mirror *mirror)
{
    stop(mirror, MIRROR_ENDED);
}

/* ---- Carriers ---- */

static void submit(struct carrier *carrier)
{
    carrier->io.volume->backend->submit(&carrier->io, backend_cores[0]);
}

static void carried(struct backend_io *io, int error);

/* It shares each device's depth with the tenants of the throughput lane. */
static void begin(struct carrier *carrier, struct volume *volume, enum io_operation operation)
{
    struct backend_io *io = &carrier->io;
    *io = (struct backend_io){
        operation,          .deallocate = true,   .volume = volume, .offset = io->offset,
        .bytes = io->bytes, .buffer = io->buffer, .done = carried};
    carrier->in_device = (struct device_command){&user, io->bytes, operation != IO_READ};
    carrier->mirror->busy_count += !carrier->is_busy;
    carrier->is_busy = true;
    if (device_enter(&volume->device->load, &carrier->in_device))
        submit(carrier);
}

static void carried(struct backend_io *io, int error)
{
    struct carrier *carrier = CONTAINER_OF(io, struct carrier, io);
    struct mirror *mirror = carrier->mirror;
    device_leave(&io->volume->device->load, &carrier->in_device);
    mirror->progress_ns = CONTROL_CORE->now_ns;
    if (error)
        fail(mirror, io->volume, error, strerror(-error));
    if (io->operation == IO_READ && mirror->facts.stage < MIRROR_LEVEL) {
        bool is_blank = memcmp(io->buffer, volume_zeroes(), io->bytes) == 0;
        if (!is_blank || mirror->facts.stage != MIRROR_COPYING) {
            begin(carrier, mirror->facts.destination, is_blank ? IO_ZERO : IO_WRITE);
            return;
        }
    }
    mirror->facts.copied_bytes += io->bytes;
    mirror->dirty_limit -= howmany(io->bytes, DIRTY_GRANULE_BYTES);
    mirror->busy_count--;
    carrier->is_busy = false;
}

/* Runs are shorter where a latency tenant keeps a device shallow. */
static unsigned most_granules(const struct mirror *mirror)
{
    uint64_t now_ns = CONTROL_CORE->now_ns;
    uint64_t depth_bytes =
        MIN(device_depth_bytes(&mirror->facts.source->device->load, now_ns),
            device_depth_bytes(&mirror->facts.destination->device->load, now_ns));
    return MAX(MIN(depth_bytes / CARRIERS, MAX_TRANSFER_BYTES) / DIRTY_GRANULE_BYTES, 1);
}

/* True when a pass is over. Passes never overlap, lest old data overtake new. */
static bool copy_some(struct mirror *mirror, bool *worked)
{
    struct volume *source = mirror->facts.source;
    for (unsigned i = 0; i < CARRIERS && mirror->cursor < mirror->dirty.granule_count; i++) {
        struct carrier *carrier = &mirror->carriers[i];
        if (carrier->is_busy)
            continue;
        *worked = true;
        unsigned count = dirty_map_take(&mirror->dirty, &mirror->cursor, most_granules(mirror));
        uint64_t offset = mirror->cursor * DIRTY_GRANULE_BYTES;
        if (!count)
            break;
        mirror->cursor += count;
        carrier->io.offset = offset;
        carrier->io.bytes = MIN((uint64_t)count * DIRTY_GRANULE_BYTES, source->bytes - offset);
        begin(carrier, source, IO_READ);
    }
    if (mirror->busy_count || mirror->cursor < mirror->dirty.granule_count)
        return false;
    mirror->cursor = 0;
    return true;
}

/* ---- Stages ---- */

static void enter(struct mirror *mirror, enum mirror_stage stage)
{
    if (mirror->facts.stage >= MIRROR_LEVEL)
        return;
    mirror->facts.stage = stage;
    mirror->progress_ns = mirror->unslowed_ns = CONTROL_CORE->now_ns;
    mirror->dirty_limit = 2 * mirror->dirty.dirty_count;
    if (stage == MIRROR_FINISHING)
        volume_hold(mirror->facts.source, HOLD_WRITES);
    if (stage == MIRROR_SYNCING || stage == MIRROR_SEALING) {
        mirror->carriers->io.offset = mirror->carriers->io.bytes = 0;
        begin(mirror->carriers, mirror->facts.destination, IO_FLUSH);
    }
}

static void slow_writes(struct mirror *mirror)
{
    uint64_t now_ns = CONTROL_CORE->now_ns;
    int64_t dirty_count = mirror->dirty.dirty_count;
    /* One long discard may mark more than can be copied before its host gives up. */
    if (now_ns > mirror->unslowed_ns + LONGEST_SLOWING_NS)
        mirror->dirty_limit = 2 * dirty_count;
    bool outruns = dirty_count > mirror->dirty_limit / 2 + LAST_GRANULES;
    mirror->unslowed_ns = outruns ? mirror->unslowed_ns : now_ns;
    volume_hold(mirror->facts.source, outruns ? HOLD_WRITES : HOLD_NONE);
}

static bool advance(struct mirror *mirror)
{
    enum mirror_stage stage = mirror->facts.stage;
    bool worked = false;
    if (stage == MIRROR_COPYING) {
        if (copy_some(mirror, &worked))
            enter(mirror, MIRROR_SYNCING);
    } else if (stage == MIRROR_CONVERGING) {
        slow_writes(mirror);
        if (mirror->dirty.dirty_count <= LAST_GRANULES || mirror->dirty_limit <= 0)
            enter(mirror, MIRROR_FINISHING);
        else
            copy_some(mirror, &worked);
    } else if (stage == MIRROR_FINISHING) {
        /* In this order: a write marks its range before it leaves the device. */
        bool is_last = volume_is_still(mirror->facts.source) && !mirror->dirty.dirty_count;
        if (is_last && !mirror->busy_count)
            enter(mirror, MIRROR_SEALING);
        else if (mirror->dirty.dirty_count)
            copy_some(mirror, &worked);
    } else if (stage < MIRROR_LEVEL && !mirror->busy_count) {
        enter(mirror, stage + 1);
    }
    return worked || mirror->facts.stage != stage;
}

static void check_volumes(struct mirror *mirror)
{
    const struct mirror_facts *facts = &mirror->facts;
    const struct volume *both[] = {facts->source, facts->destination};
    if (!list_linked(&facts->source->link) || facts->source->awaits_closing)
        mirror_end(mirror);
    for (size_t i = 0; i < ARRAY_LENGTH(both); i++) {
        if (!both[i]->available || !list_linked(&both[i]->link))
            fail(mirror, both[i], -ENXIO, "it is no longer there");
    }
    if (facts->stage >= MIRROR_CONVERGING &&
        CONTROL_CORE->now_ns > mirror->progress_ns + PATIENCE_S * NS_PER_SECOND)
        fail(mirror, facts->destination, -ETIMEDOUT,
             "a disk does not answer, and writes were waiting");
}

static void destroy(struct mirror *mirror)
{
    list_remove(&mirror->link);
    dirty_map_destroy(&mirror->dirty);
    memory_release(mirror->buffers, BUFFERS_BYTES);
    free(mirror);
}

static bool poll_mirrors(struct poller *poller, struct core *core)
{
    (void)core;
    bool worked = false;
    for (struct device_command *command; (command = devices_admit_next(&awaited_devices));) {
        submit(CONTAINER_OF(command, struct carrier, in_device));
        worked = true;
    }
    LIST_EACH (mirror, &mirrors, struct mirror, link) {
        check_volumes(mirror);
        worked |= advance(mirror);
        if (mirror->facts.stage != MIRROR_ENDED || mirror->busy_count)
            continue;
        mirror->facts.source->mirror = mirror->facts.destination->mirror = NULL;
        mirror->facts.destination->claimed = false;
        cores_synchronize(); /* one may still be marking */
        destroy(mirror);
    }
    if (list_empty(&mirrors))
        list_remove(&poller->link);
    return worked;
}

/* ---- Starting ---- */

static void map_data(struct background_job *job)
{
    struct mirror *mirror = CONTAINER_OF(job, struct mirror, mapping);
    mirror->facts.source->backend->map_data(mirror->facts.source, &mirror->dirty);
}

static void mapped(struct background_job *job)
{
    CONTAINER_OF(job, struct mirror, mapping)->busy_count--;
}

static bool check_pair(const struct volume *source, const struct volume *destination,
                       struct failure *why)
{
    if (source == destination || !source->backend->map_data ||
        source->backend != destination->backend || source->stacked || destination->claimed ||
        !destination->writable || !destination->write_cache)
        return FAIL(why, -EINVAL,
                    "a mirror goes from one file to another that is writable, has a write cache, "
                    "and is not in use");
    if (destination->bytes < source->bytes || destination->block_shift != source->block_shift)
        return FAIL(why, -EINVAL, "\"%s\" is shorter, or has other blocks", destination->name);
    if (source->health.condition == CONDITION_LOST_WRITES)
        return FAIL(why, -EIO, "volume \"%s\" has lost writes, which a copy would hide",
                    source->name);
    return !source->hold || FAIL(why, -EBUSY, "volume \"%s\" is held", source->name);
}

bool mirror_start(struct volume *source, struct volume *destination, struct failure *why)
{
    static struct poller poller = {.poll = poll_mirrors, .expecting = true};
    if (!check_pair(source, destination, why))
        return false;
    struct mirror *mirror = calloc(1, sizeof(*mirror));
    if (!mirror || !dirty_map_init(&mirror->dirty, source->bytes) ||
        !(mirror->buffers = memory_reserve_huge(BUFFERS_BYTES))) {
        if (mirror)
            destroy(mirror);
        return FAIL(why, -ENOMEM, "no memory for a mirror");
    }
    mirror->facts = (struct mirror_facts){source, destination};
    for (size_t i = 0; i < CARRIERS; i++)
        mirror->carriers[i] =
            (struct carrier){mirror, .io.buffer = mirror->buffers + i * MAX_TRANSFER_BYTES};
    user.core = CONTROL_CORE;
    source->mirror = destination->mirror = mirror;
    destination->claimed = true;
    list_append(&mirrors, &mirror->link);
    core_add_poller(CONTROL_CORE, &poller);
    /* A write that the map misses must be one that marks itself. */
    source->dirty = &mirror->dirty;
    cores_synchronize();
    mirror->busy_count = 1;
    mirror->mapping = (struct background_job){map_data, mapped};
    background_start(&mirror->mapping);
    return true;
}
