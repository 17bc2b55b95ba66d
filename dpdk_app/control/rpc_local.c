/* Local clients. The agent has judged who they are, and what they may reach. */
#include <errno.h>

#include "dpdk_app/control/rpc.h"
#include "dpdk_app/local/client.h"

static json_t *attach(json_t *params, struct failure *why)
{
    const char *nqn, *tenant;
    json_int_t limit_bytes;
    struct local_grant grant = {.descriptors = rpc_server_descriptors(GRANT_DESCRIPTORS)};
    if (!rpc_unpack(params, why, "{ss ss ss sI}", "nqn", &nqn, "tenant", &tenant, "peer",
                    &grant.peer, "limit_bytes", &limit_bytes))
        return NULL;
    grant.subsystem = subsystem_by_nqn(nqn);
    grant.tenant = tenant_by_name(tenant);
    grant.tenant_limit_bytes = MAX(limit_bytes, 0);
    if (!grant.subsystem || grant.subsystem == discovery_subsystem || !grant.tenant)
        return RPC_ERROR(why, -ENODEV, "there is no such subsystem or tenant");
    if (!grant.descriptors)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "%d descriptors must come with the request",
                         GRANT_DESCRIPTORS);
    return local_client_attach(&grant, why) ? json_integer(grant.tenant->number) : NULL;
}

static json_t *detach(json_t *params, struct failure *why)
{
    const char *name;
    if (!rpc_unpack(params, why, "{ss}", "tenant", &name))
        return NULL;
    const struct tenant *tenant = tenant_by_name(name);
    if (!tenant)
        return RPC_ERROR(why, -ENODEV, "there is no tenant \"%s\"", name);
    return json_integer(local_clients_cancel(tenant));
}

const struct rpc_method rpc_local_methods[] = {
    {"laneway_local_attach", attach},
    {"laneway_local_detach", detach},
    {0},
};
