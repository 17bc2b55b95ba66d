/* A disk, which its volumes share. sched/device_depth.c decides how much it is given. */
#pragma once

#include "dpdk_app/sched/device_depth.h"

struct device {
    struct list link;
    char *name;
    unsigned volume_count;
    unsigned found_latency_tenant; /* while the control core looks for them */
    struct workers *workers;       /* once it has a file volume */
    struct delay_model *model;     /* once it has a delay volume */

    struct device_load load;
};

extern struct list devices;

/* Finds or makes it; NULL without memory. */
struct device *device_by_name(const char *name);
/* It goes with its last volume. */
void device_release(struct device *device);
