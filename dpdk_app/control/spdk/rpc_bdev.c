/* Making volumes, under the names that SPDK gives its block devices. As there, they have a cache.
 */
#include <errno.h>

#include "dpdk_app/control/opening.h"
#include "dpdk_app/control/spdk/spdk.h"
#include "dpdk_app/runtime/log.h"

enum { MAX_AWAITING_DELAYS = 1024, MAX_LATENCY_US = 60000000 };

static json_t *create_in_memory(const struct driver *driver, json_t *params, struct failure *why)
{
    struct volume_params given = {.write_cache = true};
    json_int_t block_count;
    if (!rpc_unpack(params, why, "{" VOLUME_FORMAT "sI}", VOLUME_ARGUMENTS(given), "num_blocks",
                    &block_count))
        return NULL;
    if (!given.block_bytes)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "block_size must be 512, 1024, 2048 or 4096");
    if (block_count < 0 || __builtin_mul_overflow(block_count, given.block_bytes, &given.bytes))
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "num_blocks is out of range");
    return opening_begin(driver, &given, params, why);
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
    return create_in_memory(&ram_driver, params, why);
}

static json_t *null_create(json_t *params, struct failure *why)
{
    return create_in_memory(&null_driver, params, why);
}

static json_t *uring_create(json_t *params, struct failure *why)
{
    return opening_begin_file(&(struct volume_params){.write_cache = true}, params, why);
}

/* It gives blocks back only with `fallocate`. */
static json_t *aio_create(json_t *params, struct failure *why)
{
    return opening_begin_file(
        &(struct volume_params){.settings.keeps_blocks = true, .write_cache = true}, params, why);
}

/* By the name of the base that each waits for: SPDK saves a delay bdev before its base. */
static json_t *awaiting_delays;

void delays_create_awaiting(void)
{
    const char *base;
    json_t *params;
    void *next;
    json_object_foreach_safe(awaiting_delays, next, base, params)
    {
        struct failure why = {.text = "out of memory"};
        if (!volume_by_name(base) || volume_by_name(base)->is_tentative)
            continue;
        json_t *made = rpc_call("bdev_delay_create", params, &why);
        if (!made)
            log_line("cannot delay volume \"%s\": %s", base, why.text);
        json_decref(made);
        json_object_del(awaiting_delays, base);
    }
}

void delays_forget_awaiting(void)
{
    json_object_clear(awaiting_delays);
}

static json_t *await_base(const char *base_name, json_t *params, struct failure *why)
{
    awaiting_delays = awaiting_delays ?: json_object();
    if (json_object_size(awaiting_delays) == MAX_AWAITING_DELAYS)
        return RPC_ERROR(why, -ENOSPC, "%d volumes already wait for a base", MAX_AWAITING_DELAYS);
    json_object_set(awaiting_delays, base_name, params);
    return json_incref(json_object_get(params, "name"));
}

static json_t *delay_create(json_t *params, struct failure *why)
{
    struct volume_params given = {0};
    struct volume_settings *settings = &given.settings;
    const char *base_name;
    json_int_t us[2][2];
    if (!rpc_unpack(params, why, "{ss ss sI sI sI sI s?s}", "name", &settings->name,
                    "base_bdev_name", &base_name, "avg_read_latency", &us[IO_READ][0],
                    "p99_read_latency", &us[IO_READ][1], "avg_write_latency", &us[IO_WRITE][0],
                    "p99_write_latency", &us[IO_WRITE][1], "uuid", &given.uuid))
        return NULL;
    for (unsigned operation = IO_READ; operation <= IO_WRITE; operation++) {
        const json_int_t *pair = us[operation];
        if (pair[0] < 0 || pair[1] < pair[0] || pair[1] > MAX_LATENCY_US)
            return RPC_ERROR(why, RPC_INVALID_PARAMS,
                             "a latency is from 0 to %d, and p99 no less than avg", MAX_LATENCY_US);
        settings->added.ns[operation][0] = pair[0] * NS_PER_US;
        settings->added.ns[operation][1] = pair[1] * NS_PER_US;
    }
    if (volume_by_name(settings->name))
        return RPC_ERROR(why, -EEXIST, "volume \"%s\" already exists", settings->name);
    const struct volume *base = settings->base = rpc_find_volume(base_name, why);
    if (!base)
        return await_base(base_name, params, why);
    given.bytes = (json_int_t)base->bytes;
    given.block_bytes = 1 << base->block_shift;
    given.read_only = base->read_only;
    given.write_cache = base->write_cache;
    /* The same data keeps its identity, although SPDK was not told one. */
    uuid_generate_sha1(settings->uuid, base->uuid, "delay", sizeof("delay"));
    return opening_begin(&added_latency_driver, &given, params, why);
}

const struct rpc_method spdk_bdev_methods[] = {
    {"bdev_malloc_create", malloc_create}, {"bdev_null_create", null_create},
    {"bdev_uring_create", uring_create},   {"bdev_aio_create", aio_create},
    {"bdev_delay_create", delay_create},   {0},
};
