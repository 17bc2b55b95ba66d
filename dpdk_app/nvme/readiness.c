#include "dpdk_app/nvme/readiness.h"

#include <errno.h>

bool target_is_stopping;

static const struct volume *storage_of(const struct namespace_entry *entry)
{
    return entry->volume->base ?: entry->volume;
}

enum refusal_cause readiness_check(const struct subsystem *subsystem, struct failure *why)
{
    if (target_is_stopping) {
        failure_set(why, -EAGAIN, "this target is stopping");
        return REFUSED_BUSY;
    }
    const struct volume *unavailable = NULL;
    bool any_serves = false;
    EACH_NAMESPACE (entry, subsystem) {
        if (volume_is_standby(storage_of(entry))) {
            failure_set(why, -EAGAIN,
                        "this target is a standby for volume \"%s\"; use the one that owns %s",
                        entry->volume->name, storage_of(entry)->path);
            return REFUSED_STANDBY;
        }
        any_serves |= entry->volume->available;
        unavailable = entry->volume;
    }
    if (any_serves || !unavailable)
        return NOT_REFUSED;
    /* Its reason names paths, which are not a tenant's business. */
    failure_set(why, -EAGAIN, "volume \"%s\" is unavailable", unavailable->name);
    return REFUSED_UNAVAILABLE;
}

void readiness_drop_hosts(const struct volume *volume)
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
