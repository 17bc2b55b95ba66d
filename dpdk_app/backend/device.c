#include "dpdk_app/backend/device.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "dpdk_app/backend/workers.h"

struct list devices = {&devices, &devices};

struct device *device_by_name(const char *name)
{
    LIST_EACH (device, &devices, struct device, link) {
        if (strcmp(device->name, name) == 0)
            return device;
    }
    struct device *device = memory_reserve(sizeof(*device));
    if (!device || !(device->name = strdup(name))) {
        memory_release(device, sizeof(*device));
        return NULL;
    }
    device_load_init(&device->load);
    list_append(&devices, &device->link);
    return device;
}

void device_release(struct device *device)
{
    if (--device->volume_count)
        return;
    list_remove(&device->link);
    workers_destroy(device->workers);
    free(device->model);
    free(device->name);
    memory_release(device, sizeof(*device));
}
