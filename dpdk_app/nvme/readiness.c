#include "dpdk_app/nvme/readiness.h"

#include <errno.h>

bool target_is_stopping;

enum refusal_cause readiness_check(const struct subsystem *subsystem, struct failure *why)
{
    if (target_is_stopping) {
        failure_set(why, -EAGAIN, "this target is stopping");
        return REFUSED_BUSY;
    }
    const struct volume *unavailable = NULL;
    bool any_serves = false;
    EACH_NAMESPACE (entry, subsystem) {
        any_serves |= entry->volume->available;
        unavailable = entry->volume;
    }
    if (any_serves || !unavailable)
        return NOT_REFUSED;
    /* Its reason names paths, which are not a tenant's business. */
    failure_set(why, -EAGAIN, "volume \"%s\" is unavailable", unavailable->name);
    return REFUSED_UNAVAILABLE;
}

bool readiness_admits_locally(const struct subsystem *subsystem, struct failure *why)
{
    EACH_NAMESPACE (entry, subsystem) {
        if (volume_is_standby(entry->volume))
            return FAIL(why, -EREMOTE, "this target is a standby for volume \"%s\"",
                        entry->volume->name);
    }
    return !readiness_check(subsystem, why);
}
