/* Volumes on the backends that are plug-ins. */
#include "dpdk_app/backend/plugin.h"
#include "dpdk_app/control/identifiers.h"

static json_t *create(enum plugin_kind kind, const char *source_key, json_t *params,
                      struct failure *why)
{
    struct plugin_settings settings = {0};
    struct volume_settings *volume = &settings.volume;
    json_int_t block_bytes = 512;
    const char *uuid = NULL;
    int read_only = false;
    if (!rpc_unpack(params, why, "{ss ss s?s s?s s?I s?s s?b s?s}", "name", &volume->name,
                    source_key, &volume->path, "config_file", &settings.config_path, "user",
                    &settings.user, "block_size", &block_bytes, "uuid", &uuid, "readonly",
                    &read_only, "device", &volume->device))
        return NULL;
    if (!volume->name[0] || !volume->path[0])
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "name or %s is empty", source_key);
    if (kind == PLUGIN_SPDK && (settings.user || !settings.config_path))
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "a bdev takes a config_file, and no user");
    volume->block_bytes = block_bytes == (uint32_t)block_bytes ? (uint32_t)block_bytes : 0;
    volume->read_only = read_only;
    uuid_generate_random(volume->uuid);
    if (!identifier_parse("uuid", uuid, volume->uuid, why))
        return NULL;
    const struct plugin *plugin = plugin_load(kind, why);
    return plugin && volume_create(plugin->open, volume, why) ? json_string(volume->name) : NULL;
}

static json_t *create_on_bdev(json_t *params, struct failure *why)
{
    return create(PLUGIN_SPDK, "bdev", params, why);
}

static json_t *create_on_image(json_t *params, struct failure *why)
{
    return create(PLUGIN_RBD, "image", params, why);
}

const struct rpc_method rpc_plugin_methods[] = {
    {"laneway_bdev_spdk_create", create_on_bdev},
    {"laneway_bdev_rbd_create", create_on_image},
    {0},
};
