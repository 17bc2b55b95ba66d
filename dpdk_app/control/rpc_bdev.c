/* Volumes, under the names that SPDK gives its block devices. */
#include <errno.h>

#include "dpdk_app/backend/file.h"
#include "dpdk_app/control/identifiers.h"

static json_t *create(volume_open_fn *open_backend, struct volume_settings *settings,
                      json_int_t block_bytes, const char *uuid, struct failure *why)
{
    if (!settings->name[0])
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "name is empty");
    settings->block_bytes = block_bytes == (uint32_t)block_bytes ? (uint32_t)block_bytes : 0;
    uuid_generate_random(settings->uuid);
    if (!identifier_parse("uuid", uuid, settings->uuid, why) ||
        !volume_create(open_backend, settings, why))
        return NULL;
    return json_string(settings->name);
}

static json_t *create_in_memory(volume_open_fn *open_backend, json_t *params, struct failure *why)
{
    struct volume_settings settings = {0};
    json_int_t block_count, block_bytes, bytes;
    const char *uuid = NULL;
    int read_only = false;
    if (!rpc_unpack(params, why, "{ss sI sI s?s s?b}", "name", &settings.name, "num_blocks",
                    &block_count, "block_size", &block_bytes, "uuid", &uuid, "readonly",
                    &read_only))
        return NULL;
    if (block_count < 0 || __builtin_mul_overflow(block_count, block_bytes, &bytes))
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "num_blocks is out of range");
    settings.bytes = (uint64_t)bytes;
    settings.read_only = read_only;
    return create(open_backend, &settings, block_bytes, uuid, why);
}

static json_t *malloc_create(json_t *params, struct failure *why)
{
    return create_in_memory(ram_open, params, why);
}

static json_t *null_create(json_t *params, struct failure *why)
{
    return create_in_memory(null_open, params, why);
}

static json_t *delay_create(json_t *params, struct failure *why)
{
    enum { MAX_CHANNELS = 1024, MAX_SERVICE_US = 60000000 };
    struct volume_settings settings = {0};
    json_int_t bytes, block_bytes = 512, channels = 8, read_us = 80, write_us = 200;
    json_int_t bandwidth = (json_int_t)256 * MIB;
    const char *uuid = NULL;
    int read_only = false;
    if (!rpc_unpack(params, why, "{ss sI s?I s?s s?b s?s s?I s?I s?I s?I}", "name", &settings.name,
                    "size", &bytes, "block_size", &block_bytes, "uuid", &uuid, "readonly",
                    &read_only, "device", &settings.device, "channels", &channels, "read_us",
                    &read_us, "write_us", &write_us, "channel_bandwidth", &bandwidth))
        return NULL;
    if (bytes < 0 || bandwidth < 1 || channels < 1 || channels > MAX_CHANNELS ||
        MIN(read_us, write_us) < 0 || MAX(read_us, write_us) > MAX_SERVICE_US)
        return RPC_ERROR(why, RPC_INVALID_PARAMS,
                         "size and channel_bandwidth must be positive, channels from 1 to %d, and "
                         "a time from 0 to %d",
                         MAX_CHANNELS, MAX_SERVICE_US);
    settings.bytes = (uint64_t)bytes;
    settings.read_only = read_only;
    settings.delay =
        (struct delay_settings){channels, read_us * NS_PER_US, write_us * NS_PER_US, bandwidth};
    return create(delay_open, &settings, block_bytes, uuid, why);
}

static json_t *uring_create(json_t *params, struct failure *why)
{
    struct volume_settings settings = {0};
    json_int_t block_bytes = 512, bytes = 0;
    const char *uuid = NULL;
    int read_only = false, buffered = false;
    if (!rpc_unpack(params, why, "{ss ss s?I s?s s?b s?I s?s s?b}", "name", &settings.name,
                    "filename", &settings.path, "block_size", &block_bytes, "uuid", &uuid,
                    "readonly", &read_only, "size", &bytes, "device", &settings.device, "buffered",
                    &buffered))
        return NULL;
    if (bytes < 0)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "size is negative");
    settings.bytes = (uint64_t)bytes;
    settings.read_only = read_only;
    settings.buffered = buffered;
    return create(file_open, &settings, block_bytes, uuid, why);
}

static json_t *describe(const struct volume *volume)
{
    json_t *details = json_pack("{ss sb ss* ss*}", "backend", volume->backend->name, "readonly",
                                volume->read_only, "filename", volume->path, "device",
                                volume->device ? volume->device->name : NULL);
    if (volume->backend->submit == file_submit)
        json_object_set_new(details, "direct",
                            json_boolean(((const struct file_state *)volume->state)->direct));
    return json_pack("{ss si sI so sb s{so}}", "name", volume->name, "block_size",
                     1 << volume->block_shift, "num_blocks",
                     (json_int_t)(volume->bytes >> volume->block_shift), "uuid",
                     uuid_to_json(volume->uuid), "claimed", volume->claimed, "driver_specific",
                     "laneway", details);
}

static json_t *get_bdevs(json_t *params, struct failure *why)
{
    const char *name = NULL;
    if (!rpc_unpack(params, why, "{s?s}", "name", &name))
        return NULL;
    const struct volume *only = name ? volume_by_name(name) : NULL;
    if (name && !only)
        return RPC_ERROR(why, -ENODEV, "there is no volume \"%s\"", name);
    json_t *list = json_array();
    LIST_EACH (volume, &volumes, struct volume, link) {
        if (!only || volume == only)
            json_array_append_new(list, describe(volume));
    }
    return list;
}

const struct rpc_method rpc_bdev_methods[] = {
    {"bdev_malloc_create", malloc_create}, {"bdev_null_create", null_create},
    {"bdev_uring_create", uring_create},   {"laneway_bdev_delay_create", delay_create},
    {"bdev_get_bdevs", get_bdevs},         {0},
};
