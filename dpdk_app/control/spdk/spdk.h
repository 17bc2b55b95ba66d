/* All that imitates SPDK's interface. It keeps what it needs beside the target's own structures. */
#pragma once

#include "dpdk_app/control/rpc.h"
#include "dpdk_app/nvme/access.h"

extern const struct rpc_method spdk_bdev_methods[], spdk_bdev_info_methods[], spdk_nvmf_methods[],
    spdk_access_methods[], spdk_framework_methods[], spdk_saving_methods[], spdk_qos_methods[],
    spdk_stats_methods[], spdk_ana_methods[];

/* The parts of a struct rpc_dialect. */
bool spdk_sift_params(const char *method, json_t *params, struct failure *why);
void spdk_after_call(const char *method, const json_t *params);

/* ---- Within spdk/ ---- */

/* SPDK has no tenants, so one is made for each host, and goes with it unless somebody has set it.
 */
bool tenant_is_implied(const struct tenant *tenant);
void implied_keep(const char *name);
void implied_remove_spare(void);
bool spdk_admit_guests(struct subsystem *subsystem, struct failure *why);

/* Makes the delay bdevs whose bases have come. */
void delays_create_awaiting(void);
void delays_forget_awaiting(void);

/* The listener that a listen_address names, if the subsystem is served there. */
struct listener *spdk_find_listener(const struct subsystem *subsystem, json_t *address,
                                    struct failure *why);
/* NULL is optimized. */
bool spdk_read_ana_state(const struct subsystem *subsystem, const char *name,
                         enum nvme_ana_state *state, struct failure *why);
/* Each group's, or with `only_set` those that are not optimized. NULL unless it reports ANA. */
json_t *spdk_describe_ana_states(const struct subsystem *subsystem, unsigned listener_index,
                                 bool only_set);

bool spdk_check_transport(const char *name, struct failure *why);
json_t *spdk_describe_transports(void);
json_t *spdk_describe_listener(const struct listener *listener);
/* These three are also the parameters that would make it. */
json_t *spdk_describe_limits(const struct volume *volume);
json_t *spdk_describe_subsystem_settings(const struct subsystem *subsystem);
json_t *spdk_describe_namespace(const struct namespace_entry *entry);
