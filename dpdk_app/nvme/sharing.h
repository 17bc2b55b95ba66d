/* A subsystem that several targets serve: what follows from its volume's role. Control core only.
 */
#pragma once

#include "dpdk_app/nvme/subsystem.h"

/* One of another target's listeners. */
struct peer_path {
    struct listener listener; /* its index is unique among the targets */
    bool needs_tls;
};

void sharing_start(void);
/* For a namespace that is new, or whose volume has opened or closed. */
void sharing_follow(struct namespace_entry *entry);
/* Calls `visit` for each of the other targets' listeners that serves the tenant, or with NULL any.
 */
void sharing_visit_paths(const struct subsystem *subsystem, const struct tenant *tenant,
                         void (*visit)(const struct peer_path *, void *), void *context);
