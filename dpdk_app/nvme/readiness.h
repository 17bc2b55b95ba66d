/* When a subsystem turns every host away for now. Control core only. */
#pragma once

#include "dpdk_app/nvme/refusals.h"

extern bool target_is_stopping;

/* NOT_REFUSED, or the cause with its reason. Hosts may try again. */
enum refusal_cause readiness_check(const struct subsystem *subsystem, struct failure *why);
/* Ends the controllers that reach the volume, so that their hosts look for its new owner. */
void readiness_drop_hosts(const struct volume *volume);
