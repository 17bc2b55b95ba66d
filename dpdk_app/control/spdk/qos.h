/*
 * SPDK caps a volume, and laneway a tenant. The two agree while the volume has one tenant that
 * uses no other, so a volume with a limit is held to that. It may have no tenant yet, as when a
 * saved configuration is being loaded.
 */
#pragma once

#include "dpdk_app/nvme/subsystem.h"

/* Whether the subsystem may gain that tenant or that volume. Either may be NULL. */
bool qos_allows(const struct subsystem *subsystem, const struct tenant *tenant,
                const struct volume *volume, struct failure *why);
/* After any change in who reaches what: gives each limit to its volume's tenant. */
void qos_follow(void);
/* The tenant's caps have been set by name, so they are no volume's limit any more. */
void qos_release(struct tenant *tenant);
