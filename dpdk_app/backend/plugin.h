/*
 * Backends on large libraries are shared objects beside the target, which loads one when a volume
 * first asks for it. plugin.symbols lists what they may use of the target.
 */
#pragma once

#include "dpdk_app/backend/volume.h"

enum plugin_kind { PLUGIN_SPDK, PLUGIN_RBD, PLUGIN_COUNT };

struct plugin_settings {
    struct volume_settings volume; /* its `path` names the bdev or the image */
    const char *config_path;       /* SPDK's JSON file, or ceph.conf */
    const char *user;
};

struct plugin {
    volume_open_fn *open; /* is given the `volume` of a plugin_settings */
    void (*stop)(void);   /* optional: runs once the volumes are closed and the data cores over */
};

/* What each shared object defines. */
extern const struct plugin laneway_plugin __attribute__((visibility("default")));

const struct plugin *plugin_load(enum plugin_kind kind, struct failure *why);
void plugins_stop(void);

static inline const struct plugin_settings *plugin_settings_of(const struct volume_settings *volume)
{
    return CONTAINER_OF(volume, const struct plugin_settings, volume);
}
