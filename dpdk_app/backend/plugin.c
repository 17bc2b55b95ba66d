#include "dpdk_app/backend/plugin.h"

#include <dlfcn.h>
#include <errno.h>

static struct slot {
    const char *name, *path, *remedy;
    _Atomic(const struct plugin *) loaded;
} spdk = {"spdk", "$ORIGIN/liblaneway_spdk.so", "put SPDK on PKG_CONFIG_PATH"},
  rbd = {"rbd", "$ORIGIN/liblaneway_rbd.so", "install librbd-dev"};

static bool load(struct slot *slot, struct volume_settings *settings, struct failure *why)
{
    void *library = dlopen(slot->path, RTLD_NOW | RTLD_LOCAL);
    const struct plugin *plugin = library ? dlsym(library, "laneway_plugin") : NULL;
    if (!plugin)
        return FAIL(why, -ENOTSUP, "cannot load the %s backend (%s); %s, and run `make backends`",
                    slot->name, dlerror(), slot->remedy);
    slot->loaded = plugin;
    return plugin->driver.load(settings, why);
}

#define PLUGIN_DRIVER(slot)                                                                  \
    static bool slot##_load(struct volume_settings *settings, struct failure *why)           \
    {                                                                                        \
        return load(&(slot), settings, why);                                                 \
    }                                                                                        \
    static bool slot##_attach(struct volume *volume, const struct volume_settings *settings, \
                              struct failure *why)                                           \
    {                                                                                        \
        return (slot).loaded->driver.attach(volume, settings, why);                          \
    }                                                                                        \
    const struct driver slot##_driver = {slot##_attach, slot##_load}

PLUGIN_DRIVER(spdk);
PLUGIN_DRIVER(rbd);

void plugins_stop(void)
{
    const struct plugin *plugins[] = {spdk.loaded, rbd.loaded};
    for (size_t i = 0; i < ARRAY_LENGTH(plugins); i++) {
        if (plugins[i] && plugins[i]->stop)
            plugins[i]->stop();
    }
}
