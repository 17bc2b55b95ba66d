/* Making volumes, under the names that SPDK gives its block devices. */
#include <errno.h>

#include "dpdk_app/backend/file/file.h"
#include "dpdk_app/control/identifiers.h"

enum { MAX_CHANNELS = 1024, MAX_AWAITING_DELAYS = 1024, MAX_SERVICE_US = 60000000 };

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
    char name[32];
    for (unsigned number = 0; json_is_object(params) && !json_object_get(params, "name");
         number++) {
        (void)snprintf(name, sizeof(name), "Malloc%u", number);
        if (!volume_by_name(name) && json_object_set_new(params, "name", json_string(name)) != 0)
            return NULL;
    }
    return create_in_memory(ram_open, params, why);
}

static json_t *null_create(json_t *params, struct failure *why)
{
    return create_in_memory(null_open, params, why);
}

static json_t *delay_create(json_t *params, struct failure *why)
{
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

static json_t *aio_create(json_t *params, struct failure *why)
{
    const char *path = json_string_value(json_object_get(params, "filename"));
    if (path && !json_integer_value(json_object_get(params, "block_size")))
        json_object_set_new(params, "block_size", json_integer(file_block_bytes(path)));
    return uring_create(params, why);
}

/* By the name of the base that each waits for: SPDK saves a delay bdev before its base. */
static json_t *awaiting_delays;

json_t *rpc_take_awaiting_delay(const char *base_name)
{
    json_t *params = json_incref(json_object_get(awaiting_delays, base_name));
    json_object_del(awaiting_delays, base_name);
    return params;
}

static json_t *await_base(const char *base_name, json_t *params, struct failure *why)
{
    awaiting_delays = awaiting_delays ?: json_object();
    if (json_object_size(awaiting_delays) == MAX_AWAITING_DELAYS)
        return RPC_ERROR(why, -ENOSPC, "%d volumes already wait for a base", MAX_AWAITING_DELAYS);
    json_object_set(awaiting_delays, base_name, params);
    return json_incref(json_object_get(params, "name"));
}

static json_t *delayed_create(json_t *params, struct failure *why)
{
    struct volume_settings settings = {0};
    const char *base, *uuid = NULL;
    json_int_t us[2][2];
    if (!rpc_unpack(params, why, "{ss ss sI sI sI sI s?s}", "name", &settings.name,
                    "base_bdev_name", &base, "avg_read_latency", &us[IO_READ][0],
                    "p99_read_latency", &us[IO_READ][1], "avg_write_latency", &us[IO_WRITE][0],
                    "p99_write_latency", &us[IO_WRITE][1], "uuid", &uuid))
        return NULL;
    for (unsigned operation = IO_READ; operation <= IO_WRITE; operation++) {
        const json_int_t *given = us[operation];
        if (given[0] < 0 || given[1] < given[0] || given[1] > MAX_SERVICE_US)
            return RPC_ERROR(why, RPC_INVALID_PARAMS,
                             "a latency is from 0 to %d, and p99 no less than avg", MAX_SERVICE_US);
        settings.added.ns[operation][0] = given[0] * NS_PER_US;
        settings.added.ns[operation][1] = given[1] * NS_PER_US;
    }
    if (volume_by_name(settings.name))
        return RPC_ERROR(why, -EEXIST, "volume \"%s\" already exists", settings.name);
    if (!(settings.base = rpc_find_volume(base, why)))
        return await_base(base, params, why);
    if (settings.base->max_iops || settings.base->max_mib_per_s)
        return RPC_ERROR(why, -EBUSY, "\"%s\" has a limit; lift it, and limit the new volume",
                         base);
    settings.bytes = settings.base->bytes;
    settings.read_only = settings.base->read_only;
    return create(delayed_open, &settings, 1 << settings.base->block_shift, uuid, why);
}

const struct rpc_method rpc_bdev_methods[] = {
    {"bdev_malloc_create", malloc_create},
    {"bdev_null_create", null_create},
    {"bdev_uring_create", uring_create},
    {"laneway_bdev_delay_create", delay_create},
    {"bdev_aio_create", aio_create},
    {"bdev_delay_create", delayed_create},
    {0},
};
