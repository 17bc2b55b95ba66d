/* Asymmetric Namespace Access: which namespaces a host should use through which controller. */
#pragma once

#include "dpdk_app/nvme/log_view.h"

/* What has been set for a group on a listener. From any core. */
static inline enum nvme_ana_state ana_listener_state(const struct subsystem *subsystem,
                                                     unsigned listener_index, uint32_t group)
{
    const _Atomic uint8_t *states = subsystem->ana_states[listener_index];
    return states ? states[group] : NVME_ANA_OPTIMIZED;
}

/* The same, for a controller. A local client's has no listener. */
static inline enum nvme_ana_state ana_set_state(const struct controller *controller,
                                                const struct namespace_entry *entry)
{
    const struct listener *listener = controller->admin->listener;
    return listener ? ana_listener_state(controller->subsystem, listener->index, entry->ana_group)
                    : NVME_ANA_OPTIMIZED;
}

/* The rest are for the control core. A `group` of 0 means all. False without memory. */
bool ana_set(struct subsystem *subsystem, unsigned listener_index, uint32_t group,
             enum nvme_ana_state state);
void ana_changed(struct subsystem *subsystem);
/* Returns the log's length. */
uint64_t ana_log(const struct view *view, const struct controller *controller, bool only_groups);
