#include "dpdk_app/app/target.h"

#include <errno.h>

#include "dpdk_app/backend/plugin.h"
#include "dpdk_app/transport/shm/policy.h"
#include "dpdk_app/transport/tcp/connection.h"
#include "dpdk_app/transport/tcp/ports.h"
#include "dpdk_app/pipeline/engine.h"

bool target_create(const int *cpus, unsigned cpu_count, struct failure *why)
{
    if (!pdu_stage_link())
        return FAIL(why, -EINVAL, "the P4 program lacks a table or action of the PDU stage");
    bool made = core_add(-1, why);
    for (unsigned i = 0; made && i < cpu_count; i++)
        made = core_add(cpus[i], why);
    return made && subsystem_create(NVME_DISCOVERY_NQN, "", "laneway", why);
}

void target_destroy(void)
{
    ports_close();
    engine_destroy();
    subsystems_destroy();
    handshakes_stop();
    keyring_destroy();
    volumes_destroy();
    plugins_stop();
    policies_destroy();
    tenants_destroy();
    cores_destroy();
}
