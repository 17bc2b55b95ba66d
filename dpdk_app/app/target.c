#include "dpdk_app/app/target.h"

#include <errno.h>

#include "dpdk_app/backend/plugin.h"
#include "dpdk_app/control/spdk/spdk.h"
#include "dpdk_app/nvme/attachments.h"
#include "dpdk_app/nvme/sharing.h"
#include "dpdk_app/pipeline/engine.h"
#include "dpdk_app/pipeline/instances.h"
#include "dpdk_app/transport/shm/policy.h"
#include "dpdk_app/transport/tcp/connection.h"
#include "dpdk_app/transport/tcp/ports.h"
#include "dpdk_app/transport/vhost/sockets.h"

const struct rpc_method *const rpc_method_groups[] = {
    rpc_own_methods,     rpc_owner_methods,      rpc_mirror_methods,
    rpc_tenant_methods,  rpc_member_methods,     rpc_policy_methods,
    rpc_key_methods,     rpc_opening_methods,    rpc_volume_methods,
    rpc_local_methods,   rpc_pipeline_methods,   rpc_port_methods,
    rpc_tuning_methods,  rpc_status_methods,     rpc_metrics_methods,
    spdk_bdev_methods,   spdk_bdev_info_methods, spdk_nvmf_methods,
    spdk_access_methods, spdk_framework_methods, spdk_saving_methods,
    spdk_qos_methods,    spdk_stats_methods,     rpc_vhost_methods,
    rpc_sharing_methods, spdk_ana_methods,       NULL};

const struct rpc_dialect rpc_dialect = {spdk_sift_params, spdk_after_call};

bool target_create(const int *cpus, unsigned cpu_count, struct failure *why)
{
    if (!pdu_stage_link())
        return FAIL(why, -EINVAL, "the P4 program lacks a table or action of the PDU stage");
    bool made = core_add(-1, why);
    for (unsigned i = 0; made && i < cpu_count; i++)
        made = core_add(cpus[i], why);
    if (made) {
        attachments_start();
        reservations_start();
        sharing_start();
    }
    return made && dispatchers_create(why) && pipelines_create(core_pipelines, why) &&
           tcp_transport_start(why) && subsystem_create(NVME_DISCOVERY_NQN, "", "laneway", why);
}

void target_destroy(void)
{
    cores_drop_pollers();
    ports_close();
    engine_destroy();
    tcp_transport_stop();
    vhost_sockets_destroy();
    subsystems_destroy();
    keyring_destroy();
    volumes_destroy();
    plugins_stop();
    policies_destroy();
    tenants_destroy();
    pipelines_destroy();
    dispatchers_destroy();
    cores_destroy();
}
