/* All that imitates SPDK's interface. It keeps what it needs beside the target's own structures. */
#pragma once

#include "dpdk_app/control/rpc.h"
#include "dpdk_app/nvme/access.h"

extern const struct rpc_method spdk_bdev_methods[], spdk_bdev_info_methods[], spdk_nvmf_methods[],
    spdk_access_methods[], spdk_framework_methods[], spdk_saving_methods[], spdk_qos_methods[],
    spdk_stats_methods[];

/* The parts of a struct rpc_dialect. */
bool spdk_sift_params(const char *method, json_t *params, struct failure *why);
void spdk_after_call(const char *method, const json_t *params);
bool qos_check(struct failure *why);

/* ---- Within spdk/ ---- */

/*
 * SPDK caps a volume, and laneway a tenant. The two agree while the volume has one tenant that
 * uses no other, so a volume with a limit is held to that. It may have no tenant yet, as when a
 * saved configuration is being loaded.
 */
struct caps qos_limit(const struct volume *volume);
/* Whether the subsystem may gain that tenant or that volume. Either may be NULL. */
bool qos_allows(const struct subsystem *subsystem, const struct tenant *tenant,
                const struct volume *volume, struct failure *why);
/* After any change in who reaches what: gives each limit to its volume's tenant. */
void qos_follow(void);
/* The tenant's caps have been set by name, so they are no volume's limit any more. */
void qos_release(struct tenant *tenant);

/* SPDK has no tenants, so one is made for each host, and goes with it unless somebody has set it.
 */
bool tenant_is_implied(const struct tenant *tenant);
void implied_keep(const char *name);
void implied_remove_spare(void);
bool spdk_admit_guests(struct subsystem *subsystem, struct failure *why);

/* Makes the delay bdevs whose bases have come. */
void delays_create_awaiting(void);
void delays_forget_awaiting(void);

bool spdk_check_transport(const char *name, struct failure *why);
json_t *spdk_describe_transports(void);
json_t *spdk_describe_listener(const struct listener *listener);
/* These two are also the parameters that would make it. */
json_t *spdk_describe_subsystem_settings(const struct subsystem *subsystem);
json_t *spdk_describe_namespace(const struct namespace_entry *entry);
