#include "dpdk_app/backend/volume.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/runtime/core.h"
#include "common/memory.h"

/* A device holds its stripes far longer than memory does, so chance collisions cost more. */
enum { MEMORY_STRIPES = 4096, DEVICE_STRIPES = 65536 };

struct list volumes = {&volumes, &volumes};

const uint8_t *volume_zeroes(void)
{
    static alignas(4 * KIB) uint8_t zeroes[MAX_TRANSFER_BYTES];
    return zeroes;
}

struct volume *volume_by_name(const char *name)
{
    LIST_EACH (volume, &volumes, struct volume, link) {
        if (strcmp(volume->name, name) == 0)
            return volume;
    }
    return NULL;
}

void volume_destroy(struct volume *volume)
{
    if (volume->backend)
        volume->backend->close(volume);
    if (volume->device)
        device_release(volume->device);
    list_remove(&volume->link);
    range_lock_destroy(&volume->lock);
    free(volume->name);
    free(volume->path);
    memory_release(volume, sizeof(*volume));
}

static bool check_settings(const struct volume_settings *settings, struct failure *why)
{
    uint32_t block_bytes = settings->block_bytes;
    if (volume_by_name(settings->name))
        return FAIL(why, -EEXIST, "volume \"%s\" already exists", settings->name);
    if (block_bytes < 512 || block_bytes > 4096 || !powerof2(block_bytes))
        return FAIL(why, -EINVAL, "block_size must be 512, 1024, 2048 or 4096");
    if (settings->bytes % block_bytes)
        return FAIL(why, -EINVAL, "size must be a multiple of block_size");
    if (!settings->bytes && !settings->path)
        return FAIL(why, -EINVAL, "size must be at least one block");
    return true;
}

static bool set_up(struct volume *volume, volume_open_fn *open_backend,
                   const struct volume_settings *settings, struct failure *why)
{
    volume->name = strdup(settings->name);
    volume->path = settings->path ? strdup(settings->path) : NULL;
    volume->bytes = settings->bytes;
    volume->block_shift = (unsigned)__builtin_ctz(settings->block_bytes);
    volume->read_only = settings->read_only;
    uuid_copy(volume->uuid, settings->uuid);
    bool opened = open_backend(volume, settings, why);
    if (volume->device)
        volume->device->volume_count++;
    if (!opened)
        return false;

    bool memory = volume_is_memory(volume);
    bool contended = !volume->read_only && (!memory || core_count > 2);
    if (!volume->name || (!memory && !volume->device) ||
        !range_lock_init(&volume->lock, memory ? MEMORY_STRIPES : DEVICE_STRIPES, contended))
        return FAIL(why, -ENOMEM, "no memory for volume \"%s\"", settings->name);
    return true;
}

struct volume *volume_create(volume_open_fn *open_backend, const struct volume_settings *settings,
                             struct failure *why)
{
    if (!check_settings(settings, why))
        return NULL;
    struct volume *volume = memory_reserve(sizeof(*volume));
    if (!volume) {
        failure_set(why, -ENOMEM, "no memory for volume \"%s\"", settings->name);
        return NULL;
    }
    if (!set_up(volume, open_backend, settings, why)) {
        volume_destroy(volume);
        return NULL;
    }
    static uint64_t last_number;
    volume->number = ++last_number;
    list_append(&volumes, &volume->link);
    return volume;
}

bool volume_make_room(struct volume *volume, uint64_t bytes, struct failure *why)
{
    if (bytes < volume->bytes || bytes % (1U << volume->block_shift))
        return FAIL(why, -EINVAL, "size must be whole blocks, and no less than it is");
    if (!volume->backend->make_room)
        return FAIL(why, -ENOTSUP, "a volume of the %s backend cannot grow while it is served",
                    volume->backend->name);
    return volume->backend->make_room(volume, bytes, why);
}

/* The newest first, as it may stand on an older one. */
void volumes_destroy(void)
{
    while (!list_empty(&volumes))
        volume_destroy(CONTAINER_OF(volumes.previous, struct volume, link));
}
