/* What every call that makes a volume has in common. */
#pragma once

#include "dpdk_app/control/rpc.h"

struct volume_params {
    struct volume_settings settings;
    json_int_t block_bytes, bytes;
    const char *uuid;
    int read_only, write_cache;
};

/* For rpc_unpack. Each method has these parameters, before its own. */
#define VOLUME_FORMAT "ss s?I s?s s?b s?b "
#define VOLUME_ARGUMENTS(given)                                                                \
    "name", &(given).settings.name, "block_size", &(given).block_bytes, "uuid", &(given).uuid, \
        "readonly", &(given).read_only, "write_cache", &(given).write_cache

/* Makes the volume, or takes the caller's closed one of that name, and begins to open it. */
json_t *opening_begin(const struct driver *driver, struct volume_params *given, json_t *params,
                      struct failure *why);
/* For the parameters of a file, with `given` holding the method's own defaults. */
json_t *opening_begin_file(struct volume_params *given, json_t *params, struct failure *why);

/* The method and params that opened it, or NULL. */
const json_t *opening_origin(const struct volume *volume);
/* For a file volume that has been given another file. */
void opening_follow_path(const struct volume *volume);
void opening_forget(const struct volume *volume);

/* Begins to grow it. With `only_prepares`, it gets the storage, but hosts keep the size. */
json_t *rpc_grow_volume(struct volume *volume, uint64_t bytes, bool only_prepares,
                        struct failure *why);
/* To the size that its file or device has now. */
json_t *rpc_rescan_volume(struct volume *volume, struct failure *why);
void rpc_delete_volume(struct volume *volume);
void rpc_announce_volume(const struct volume *volume);
