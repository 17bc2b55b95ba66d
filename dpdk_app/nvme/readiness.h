/* A subsystem has no hosts while another target may own one of its volumes. Control core only. */
#pragma once

#include "dpdk_app/nvme/subsystem.h"

/* False, with the reason, while it must turn hosts away. They may try again. */
bool standby_check(const struct subsystem *subsystem, struct failure *why);
/* Ends the controllers that reach the volume, so that their hosts look for its new owner. */
void standby_drop_hosts(const struct volume *volume);
