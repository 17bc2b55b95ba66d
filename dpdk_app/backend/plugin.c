#include "dpdk_app/backend/plugin.h"

#include <dlfcn.h>
#include <errno.h>

static struct {
    const char *name, *path, *remedy;
    const struct plugin *loaded;
} plugins[PLUGIN_COUNT] = {
    [PLUGIN_SPDK] = {"spdk", "$ORIGIN/liblaneway_spdk.so", "put SPDK on PKG_CONFIG_PATH"},
    [PLUGIN_RBD] = {"rbd", "$ORIGIN/liblaneway_rbd.so", "install librbd-dev"},
};

const struct plugin *plugin_load(enum plugin_kind kind, struct failure *why)
{
    if (plugins[kind].loaded)
        return plugins[kind].loaded;
    void *library = dlopen(plugins[kind].path, RTLD_NOW | RTLD_LOCAL);
    plugins[kind].loaded = library ? dlsym(library, "laneway_plugin") : NULL;
    if (!plugins[kind].loaded)
        failure_set(why, -ENOTSUP, "cannot load the %s backend (%s); %s, and run `make backends`",
                    plugins[kind].name, dlerror(), plugins[kind].remedy);
    return plugins[kind].loaded;
}

void plugins_stop(void)
{
    for (unsigned kind = 0; kind < PLUGIN_COUNT; kind++) {
        if (plugins[kind].loaded && plugins[kind].loaded->stop)
            plugins[kind].loaded->stop();
    }
}
