#include "dpdk_app/backend/volume.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "dpdk_app/backend/backend_core.h"
#include "dpdk_app/runtime/log.h"

/* For memory, the table must stay in the processor's cache. */
enum { MEMORY_EPOCH_ENTRIES = 4096, DEVICE_EPOCH_ENTRIES = 65536 };

#define VOLUME_OF(pointer, member) CONTAINER_OF(pointer, struct volume, changing.member)

struct list volumes = {&volumes, &volumes};
struct list sharings = {&sharings, &sharings};
atomic_uint hold_generation;
static struct name_index by_name;

const uint8_t *volume_zeroes(void)
{
    static alignas(4 * KIB) uint8_t zeroes[MAX_TRANSFER_BYTES];
    return zeroes;
}

struct volume *volume_by_name(const char *name)
{
    return NAME_INDEX_FIND(&by_name, name, struct volume, indexed);
}

static bool check_shape(const struct volume_settings *settings, struct failure *why)
{
    uint32_t block_bytes = settings->block_bytes ?: 512;
    if (block_bytes < 512 || block_bytes > 4096 || !powerof2(block_bytes))
        return FAIL(why, -EINVAL, "block_size must be 512, 1024, 2048 or 4096");
    return settings->bytes % block_bytes == 0 ||
           FAIL(why, -EINVAL, "size must be a multiple of block_size");
}

bool volume_reshape(struct volume *volume, const struct volume_settings *settings,
                    struct failure *why)
{
    static uint64_t last_number;
    if (!check_shape(settings, why))
        return false;
    unsigned shift = (unsigned)__builtin_ctz(settings->block_bytes ?: 512);
    if (shift != volume->block_shift)
        volume->number = ++last_number;
    volume->block_shift = shift;
    volume->bytes = settings->bytes;
    volume->read_only = settings->read_only;
    volume->write_cache = settings->write_cache;
    uuid_copy(volume->uuid, settings->uuid);
    return true;
}

struct volume *volume_create(const struct volume_settings *settings, struct failure *why)
{
    if (volume_by_name(settings->name)) {
        failure_set(why, -EEXIST, "volume \"%s\" already exists", settings->name);
        return NULL;
    }
    struct volume *volume = memory_reserve(sizeof(*volume));
    if (!volume || !(volume->name = strdup(settings->name)) ||
        !name_index_add(&by_name, &volume->indexed, volume->name)) {
        free(volume ? volume->name : NULL);
        failure_set(why, -ENOMEM, "no memory for volume \"%s\"", settings->name);
        memory_release(volume, sizeof(*volume));
        return NULL;
    }
    if (!volume_reshape(volume, settings, why)) {
        volume_destroy(volume);
        return NULL;
    }
    volume->serial = volume->number;
    health_close(volume, "it is opening");
    list_append(&volumes, &volume->link);
    return volume;
}

void volume_withdraw(struct volume *volume)
{
    list_remove(&volume->link);
    name_index_remove(&by_name, &volume->indexed);
}

void volume_destroy(struct volume *volume)
{
    volume_withdraw(volume);
    free(volume->name);
    free(volume->path);
    memory_release(volume, sizeof(*volume));
}

/* ---- Holding ---- */

void volume_hold(struct volume *volume, enum volume_hold hold)
{
    enum volume_hold before = atomic_exchange(&volume->hold, hold);
    hold_generation += hold < before;
    if (hold != before)
        cores_synchronize();
}

void volume_set_gate(struct volume *volume, enum gate_state state)
{
    enum gate_state before = atomic_exchange(&volume->gate_state, state);
    if (before < GATE_WAITS || state == before)
        return;
    hold_generation++;
    for (unsigned i = 0; i < core_count; i++)
        core_wake(cores[i]);
}

bool volume_is_still(const struct volume *volume)
{
    for (unsigned i = 0; i < core_count; i++) {
        const _Atomic uint64_t *counts = volume->on_core[i].in_device_counts;
        if (counts[true] || (counts[false] && volume->hold == HOLD_ALL))
            return false;
    }
    return true;
}

#define EXCHANGE(member)                  \
    do {                                  \
        __auto_type kept = first->member; \
        first->member = second->member;   \
        second->member = kept;            \
    } while (0)

void volumes_exchange_storage(struct volume *first, struct volume *second)
{
    EXCHANGE(state);
    EXCHANGE(path);
    EXCHANGE(device);
    EXCHANGE(traits);
    EXCHANGE(writable);
    EXCHANGE(health.latest);
    health_open(first);
    health_open(second);
}

/* ---- Changes ---- */

static struct failure *begin(struct volume *volume, enum volume_phase phase,
                             struct volume_change *change)
{
    volume->phase = phase;
    volume->changing.change = change;
    change->why.code = 0;
    return &change->why;
}

static void conclude(struct volume *volume, enum volume_phase phase)
{
    struct volume_change *change = volume->changing.change;
    volume->changing.change = NULL;
    volume->phase = phase;
    change->done(change);
}

static void in_background(struct volume *volume, void (*run)(struct background_job *),
                          void (*done)(struct background_job *))
{
    volume->changing.job = (struct background_job){run, done};
    background_start(&volume->changing.job);
}

/* ---- Closing ---- */

static void close_backend(struct background_job *job)
{
    struct volume *volume = VOLUME_OF(job, job);
    if (volume->backend && volume->backend->close)
        volume->backend->close(volume);
}

static void forget_backend(struct volume *volume)
{
    if (volume->device)
        device_release(volume->device);
    if (volume->base) {
        volume->base->claimed = false;
        volume->base->stacked = NULL;
    }
    write_epochs_destroy(&volume->epochs);
    volume->traits = (struct storage_traits){0};
    volume->backend = NULL;
    volume->device = NULL;
    volume->base = NULL;
}

static void closed(struct background_job *job)
{
    forget_backend(VOLUME_OF(job, job));
    conclude(VOLUME_OF(job, job), VOLUME_CLOSED);
}

static void detach(struct volume *volume)
{
    if (volume->sharing && !volume->base)
        list_remove(&volume->sharing->link);
    volume->sharing = NULL;
}

static void let_go(struct volume *volume)
{
    volume->phase = VOLUME_CLOSING;
    detach(volume);
    in_background(volume, close_backend, closed);
}

static void flushed(struct backend_io *io, int error)
{
    struct failure *why = &io->volume->changing.change->why;
    if (error) {
        failure_set(why, error,
                    "cannot flush volume \"%s\": %s; writes that no host had flushed may be lost",
                    io->volume->name, strerror(-error));
        log_vital("%s", why->text);
    }
    let_go(io->volume);
}

bool volume_flush_cache(struct volume *volume, void (*done)(struct backend_io *, int))
{
    if (!volume->backend || !volume->path || !volume->writable || !volume->write_cache)
        return false;
    volume->changing.flush = (struct backend_io){IO_FLUSH, .volume = volume, .done = done};
    volume->backend->submit(&volume->changing.flush, backend_cores[0]);
    return true;
}

void volume_close(struct volume *volume, struct volume_change *change)
{
    begin(volume, VOLUME_CLOSING, change);
    if (!volume_flush_cache(volume, flushed))
        let_go(volume);
}

/* The newest first, as it may stand on an older one. */
void volumes_destroy(void)
{
    while (!list_empty(&volumes)) {
        struct volume *volume = CONTAINER_OF(volumes.previous, struct volume, link);
        detach(volume);
        close_backend(&volume->changing.job);
        forget_backend(volume);
        volume_destroy(volume);
    }
}

/* ---- Opening ---- */

static bool attach(struct volume *volume, struct volume_settings *settings, struct failure *why)
{
    free(volume->path);
    volume->path = settings->path ? strdup(settings->path) : NULL;
    volume->writable = !settings->read_only || !settings->path;
    if (uuid_is_null(settings->uuid))
        uuid_generate_random(settings->uuid);
    /* A driver that has loaded something has checked its shape, and must get to attach it. */
    bool attached = volume_reshape(volume, settings, why) &&
                    (settings->bytes || FAIL(why, -EINVAL, "size must be at least one block")) &&
                    volume->changing.driver->attach(volume, settings, why);
    if (volume->device)
        volume->device->volume_count++;
    if (!attached)
        return false;
    volume->is_shared = volume->sharing != NULL;
    if (volume->sharing)
        volume->gate_state = GATE_WAITS;
    if (volume->sharing && !volume->base)
        list_append(&sharings, &volume->sharing->link);
    bool memory = volume_is_memory(volume);
    range_lock_init(&volume->lock, !memory || core_count > 2);
    return ((memory || volume->device) && !volume->path == !settings->path &&
            write_epochs_init(&volume->epochs, memory ? MEMORY_EPOCH_ENTRIES : DEVICE_EPOCH_ENTRIES,
                              core_count > 2)) ||
           FAIL(why, -ENOMEM, "no memory for volume \"%s\"", volume->name);
}

static void load(struct background_job *job)
{
    struct volume *volume = VOLUME_OF(job, job);
    struct failure *why = &volume->changing.change->why;
    if (volume->changing.driver->load(&volume->changing.settings, why))
        why->code = 0;
}

static void loaded(struct background_job *job)
{
    struct volume *volume = VOLUME_OF(job, job);
    struct failure *why = &volume->changing.change->why;
    if (!why->code && attach(volume, &volume->changing.settings, why)) {
        volume->has_opened = true;
        health_open(volume);
        conclude(volume, VOLUME_OPEN);
        return;
    }
    health_close(volume, why->text);
    if (volume->backend)
        let_go(volume);
    else
        closed(job);
}

void volume_open(struct volume *volume, const struct driver *driver,
                 const struct volume_settings *settings, struct volume_change *change)
{
    struct failure *why = begin(volume, VOLUME_OPENING, change);
    volume->changing.driver = driver;
    volume->changing.settings = *settings;
    if (check_shape(settings, why) && driver->load)
        in_background(volume, load, loaded);
    else
        loaded(&volume->changing.job);
}

/* ---- Growing, and becoming writable ---- */

static void changed(struct background_job *job)
{
    conclude(VOLUME_OF(job, job), VOLUME_OPEN);
}

static void extend(struct background_job *job)
{
    struct volume *volume = VOLUME_OF(job, job);
    uint64_t *bytes = &volume->changing.settings.bytes;
    if (*bytes == VOLUME_AS_IT_IS) {
        struct findings findings = {0};
        volume->backend->examine(volume, &findings);
        *bytes = MAX(volume->bytes,
                     findings.present_bytes >> volume->block_shift << volume->block_shift);
    }
    volume->backend->extend(volume, *bytes, &volume->changing.change->why);
}

void volume_extend(struct volume *volume, uint64_t bytes, struct volume_change *change)
{
    struct failure *why = begin(volume, VOLUME_CHANGING, change);
    volume->changing.settings.bytes = bytes;
    bool measures = bytes == VOLUME_AS_IT_IS && volume->backend->examine;
    if (!measures && (bytes < volume->bytes || bytes % (1U << volume->block_shift))) {
        failure_set(why, -EINVAL, "size must be whole blocks, and no less than it is");
    } else if (!volume->backend->extend) {
        failure_set(why, -ENOTSUP, "a volume of the %s backend cannot grow while it is served",
                    volume->backend->name);
    } else if (volume->path) {
        in_background(volume, extend, changed);
        return;
    } else {
        extend(&volume->changing.job);
    }
    conclude(volume, VOLUME_OPEN);
}

static void allow_writes(struct background_job *job)
{
    struct volume *volume = VOLUME_OF(job, job);
    volume->writable = volume->backend->allow_writes(volume, &volume->changing.change->why);
}

void volume_allow_writes(struct volume *volume, struct volume_change *change)
{
    struct failure *why = begin(volume, VOLUME_CHANGING, change);
    if (!volume->writable && volume->backend->allow_writes) {
        in_background(volume, allow_writes, changed);
        return;
    }
    if (!volume->writable)
        failure_set(why, -ENOTSUP,
                    "a volume of the %s backend must close before it can become writable",
                    volume->backend->name);
    conclude(volume, VOLUME_OPEN);
}
