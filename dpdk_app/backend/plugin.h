/*
 * Backends on large libraries are shared objects beside the target, which loads one when a volume
 * first asks for it. plugin.symbols lists what they may use of the target.
 */
#pragma once

#include "dpdk_app/backend/volume.h"

struct plugin {
    struct driver driver;
    void (*stop)(void); /* optional: runs once the volumes are closed and the data cores over */
};

/* What each shared object defines. */
extern const struct plugin laneway_plugin __attribute__((visibility("default")));

extern const struct driver spdk_driver, rbd_driver;

void plugins_stop(void);
