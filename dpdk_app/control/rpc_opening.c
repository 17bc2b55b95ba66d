/* Making volumes, and opening those that are closed. */
#include <errno.h>
#include <string.h>

#include "dpdk_app/backend/plugin.h"
#include "dpdk_app/control/identifiers.h"
#include "dpdk_app/control/opening.h"
#include "dpdk_app/control/operation.h"
#include "dpdk_app/control/removal.h"

enum { MAX_CHANNELS = 1024, MAX_SERVICE_US = 60000000 };

struct opening {
    struct operation operation;
    struct volume_change change;
    struct volume *volume;
    json_t *params; /* which the settings point into */
};

static json_t *origins; /* by name */

const json_t *opening_origin(const struct volume *volume)
{
    return json_object_get(origins, volume->name);
}

void opening_follow_path(const struct volume *volume)
{
    json_t *params = json_object_get(json_object_get(origins, volume->name), "params");
    json_object_set_new(params, "filename", json_string(volume->path));
}

void opening_forget(const struct volume *volume)
{
    json_object_del(origins, volume->name);
}

static void opened(struct volume_change *change)
{
    struct opening *opening = CONTAINER_OF(change, struct opening, change);
    struct volume *volume = opening->volume;
    opening->operation.why = change->why;
    volume->is_tentative &= change->why.code != 0;
    if (list_linked(&volume->link) && !change->why.code)
        rpc_announce_volume(volume);
    if (list_linked(&volume->link) && change->why.code && volume->is_tentative) {
        opening_forget(volume);
        volume_destroy(volume);
    }
    json_decref(opening->params);
    operation_finish(&opening->operation);
}

static bool settle(struct volume_params *given, struct failure *why)
{
    struct volume_settings *settings = &given->settings;
    if (!settings->name[0] || (settings->path && !settings->path[0]))
        return FAIL(why, RPC_INVALID_PARAMS, "a name is empty");
    if (given->bytes < 0)
        return FAIL(why, RPC_INVALID_PARAMS, "size is negative");
    settings->bytes = given->bytes;
    settings->block_bytes = MIN((uint64_t)given->block_bytes, UINT32_MAX);
    settings->read_only = given->read_only;
    settings->write_cache = given->write_cache;
    return identifier_parse("uuid", given->uuid, settings->uuid, why);
}

/* Only the agent's volumes stay while they are closed. */
static struct volume *find_closed(const char *name)
{
    struct volume *volume = rpc_caller == OWNER_AGENT ? volume_by_name(name) : NULL;
    return volume && volume->owner == OWNER_AGENT && volume->phase == VOLUME_CLOSED &&
                   !volume->awaits_closing
               ? volume
               : NULL;
}

json_t *opening_begin(const struct driver *driver, struct volume_params *given, json_t *params,
                      struct failure *why)
{
    struct volume_settings *settings = &given->settings;
    if (!settle(given, why))
        return NULL;
    struct volume *closed = find_closed(settings->name),
                  *volume = closed ?: volume_create(settings, why);
    if (!volume)
        return NULL;
    struct opening *opening = operation_begin(sizeof(*opening), NULL, volume->name,
                                              "volume \"%s\" to open", volume->name);
    if (!opening) {
        if (!closed)
            volume_destroy(volume);
        return NULL;
    }
    volume->owner = rpc_caller;
    opening->change.done = opened;
    opening->volume = volume;
    opening->params = json_incref(params);
    volume->is_tentative = !closed;
    json_object_set_new(origins = origins ?: json_object(), volume->name,
                        json_pack("{ss sO}", "method", rpc_method_name, "params", params));
    if (rpc_is_rehearsal && !settings->base) {
        driver = &null_driver;
        settings->bytes = settings->bytes ?: (settings->path ? MIB : 0);
    }
    volume_open(volume, driver, settings, &opening->change);
    return json_string(settings->name);
}

json_t *opening_begin_file(struct volume_params *given, json_t *params, struct failure *why)
{
    struct volume_settings *settings = &given->settings;
    int buffered = false, may_create = true, may_grow = true, thin = -1,
        discards = !settings->keeps_blocks;
    if (!rpc_unpack(params, why, "{" VOLUME_FORMAT "ss s?I s?s s?b s?b s?b s?s s?b s?b}",
                    VOLUME_ARGUMENTS(*given), "filename", &settings->path, "size", &given->bytes,
                    "device", &settings->device, "buffered", &buffered, "create", &may_create,
                    "thin", &thin, "backing", &settings->backing, "fallocate", &discards, "grow",
                    &may_grow))
        return NULL;
    settings->buffered = buffered;
    settings->may_create = may_create;
    settings->may_grow = may_grow;
    settings->keeps_blocks = !discards;
    settings->reserve = thin < 0 ? RESERVE_IF_NEW : thin ? RESERVE_NEVER : RESERVE_ALWAYS;
    return opening_begin(&file_driver, given, params, why);
}

static json_t *create_delay(json_t *params, struct failure *why)
{
    struct volume_params given = {0};
    json_int_t channels = 8, read_us = 80, write_us = 200, bandwidth = (json_int_t)256 * MIB;
    json_int_t penalty_us = 0, limit_iops = 0, limit_bandwidth = 0, period_us = 10000;
    if (!rpc_unpack(params, why, "{" VOLUME_FORMAT "sI s?s s?I s?I s?I s?I s?I s?I s?I s?I}",
                    VOLUME_ARGUMENTS(given), "size", &given.bytes, "device", &given.settings.device,
                    "channels", &channels, "read_us", &read_us, "write_us", &write_us,
                    "channel_bandwidth", &bandwidth, "write_penalty_us", &penalty_us, "limit_iops",
                    &limit_iops, "limit_bandwidth", &limit_bandwidth, "limit_period_us",
                    &period_us))
        return NULL;
    if (bandwidth < 1 || channels < 1 || channels > MAX_CHANNELS ||
        MIN(MIN(read_us, write_us), penalty_us) < 0 ||
        MAX(MAX(read_us, write_us), penalty_us) > MAX_SERVICE_US)
        return RPC_ERROR(
            why, RPC_INVALID_PARAMS,
            "channel_bandwidth must be positive, channels from 1 to %d, and a time from 0 to %d",
            MAX_CHANNELS, MAX_SERVICE_US);
    if (MIN(limit_iops, limit_bandwidth) < 0 || period_us < 1 || period_us > MAX_SERVICE_US)
        return RPC_ERROR(why, RPC_INVALID_PARAMS,
                         "a limit cannot be negative, and limit_period_us must be from 1 to %d",
                         MAX_SERVICE_US);
    given.settings.delay = (struct delay_settings){
        channels,   read_us * NS_PER_US, write_us * NS_PER_US, bandwidth, penalty_us * NS_PER_US,
        limit_iops, limit_bandwidth,     period_us * NS_PER_US};
    return opening_begin(&delay_driver, &given, params, why);
}

static json_t *create_on_plugin(const struct driver *driver, const char *source_key, json_t *params,
                                struct failure *why)
{
    struct volume_params given = {0};
    struct volume_settings *settings = &given.settings;
    int is_locked = false;
    if (!rpc_unpack(params, why, "{" VOLUME_FORMAT "ss s?s s?s s?s s?s s?b}",
                    VOLUME_ARGUMENTS(given), source_key, &settings->path, "config_file",
                    &settings->config_path, "user", &settings->user, "device", &settings->device,
                    "backing", &settings->backing, "lock", &is_locked))
        return NULL;
    settings->is_locked = is_locked;
    if (driver == &spdk_driver && (settings->user || !settings->config_path))
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "a bdev takes a config_file, and no user");
    return opening_begin(driver, &given, params, why);
}

static json_t *create_on_bdev(json_t *params, struct failure *why)
{
    return create_on_plugin(&spdk_driver, "bdev", params, why);
}

static json_t *create_on_image(json_t *params, struct failure *why)
{
    return create_on_plugin(&rbd_driver, "image", params, why);
}

/* Makes a volume that is unavailable, or says again what one is and why it is so. */
static json_t *declare(json_t *params, struct failure *why)
{
    struct volume_params given = {0};
    const char *reason;
    if (!rpc_unpack(params, why, "{" VOLUME_FORMAT "sI ss}", VOLUME_ARGUMENTS(given), "size",
                    &given.bytes, "reason", &reason) ||
        !settle(&given, why))
        return NULL;
    struct volume *closed = find_closed(given.settings.name),
                  *volume = closed ?: volume_create(&given.settings, why);
    if (!volume || (closed && !volume_reshape(volume, &given.settings, why)))
        return NULL;
    volume->owner = rpc_caller;
    health_close(volume, reason);
    return json_true();
}

const struct rpc_method rpc_opening_methods[] = {
    {"laneway_bdev_delay_create", create_delay},
    {"laneway_bdev_spdk_create", create_on_bdev},
    {"laneway_bdev_rbd_create", create_on_image},
    {"laneway_bdev_declare", declare},
    {0},
};
