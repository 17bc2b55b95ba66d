#include "dpdk_app/nvme/readiness.h"

#include <errno.h>

#include "dpdk_app/app/stopping.h"
#include "dpdk_app/nvme/controller.h"

static const struct volume *storage_of(const struct namespace_entry *entry)
{
    return entry->volume->base ?: entry->volume;
}

bool standby_check(const struct subsystem *subsystem, struct failure *why)
{
    if (target_is_stopping())
        return FAIL(why, -EAGAIN, "this target is stopping");
    EACH_NAMESPACE (entry, subsystem) {
        if (volume_is_standby(storage_of(entry)))
            return FAIL(why, -EAGAIN,
                        "this target is a standby for volume \"%s\"; use the one that owns %s",
                        entry->volume->name, storage_of(entry)->path);
    }
    return true;
}

void standby_drop_hosts(const struct volume *volume)
{
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        EACH_NAMESPACE (entry, subsystem) {
            if (storage_of(entry) != volume)
                continue;
            LIST_EACH (controller, &subsystem->controllers, struct controller, link)
                controller_cancel(controller);
        }
    }
}
