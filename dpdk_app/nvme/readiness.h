/* When a subsystem turns every host away for now. Control core only. */
#pragma once

#include "dpdk_app/nvme/refusals.h"

extern bool target_is_stopping;

/* NOT_REFUSED, or the cause with its reason. Hosts may try again. */
enum refusal_cause readiness_check(const struct subsystem *subsystem, struct failure *why);
/* The same for a local path, which cannot tell its client to try another target. */
bool readiness_admits_locally(const struct subsystem *subsystem, struct failure *why);
