/* Local clients. The agent has judged who they are, and what they may reach. */
#include <errno.h>
#include <string.h>

#include "dpdk_app/control/rpc.h"
#include "dpdk_app/transport/shm/grant.h"

static bool read_paths(const json_t *names, struct grant_terms *terms, struct failure *why)
{
    terms->paths = names ? 0 : 1U << LOCAL_DIRECT;
    size_t index;
    const json_t *name;
    json_array_foreach (names, index, name) {
        for (enum local_path path = 0; json_is_string(name) && path < LOCAL_PATH_COUNT; path++)
            terms->paths |= !strcmp(json_string_value(name), local_path_name(path)) << path;
    }
    size_t count = (size_t)__builtin_popcount(terms->paths);
    bool fits = terms->for_vm ? count && !(terms->paths & 1U << LOCAL_MEDIATED) : count == 1;
    return (fits && (!names || count == json_array_size(names))) ||
           FAIL(why, RPC_INVALID_PARAMS,
                "paths must list one of direct, mediated and shared; or for a VM, direct, shared "
                "or both");
}

static json_t *attach(json_t *params, struct failure *why)
{
    const char *nqn, *tenant, *peer;
    json_t *paths = NULL;
    json_int_t limit_bytes, nsid = 0;
    int for_vm = false;
    if (!rpc_unpack(params, why, "{ss ss ss sI s?o s?I s?b}", "nqn", &nqn, "tenant", &tenant,
                    "peer", &peer, "limit_bytes", &limit_bytes, "paths", &paths, "nsid", &nsid,
                    "vm", &for_vm))
        return NULL;
    struct grant_terms terms = {subsystem_by_nqn(nqn), tenant_by_name(tenant), .for_vm = for_vm};
    if (!terms.subsystem || terms.subsystem == discovery_subsystem || !terms.tenant)
        return RPC_ERROR(why, -ENODEV, "there is no such subsystem or tenant");
    if (nsid > 0 && nsid <= MAX_NSID)
        terms.namespace = subsystem_namespace(terms.subsystem, nsid);
    const int *descriptors = rpc_server_descriptors(GRANT_DESCRIPTORS);
    if (!descriptors && rpc_server_lost_descriptors())
        return RPC_ERROR(why, -EMFILE, "the target has too many open files");
    if (!descriptors)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "%d descriptors must come with the request",
                         GRANT_DESCRIPTORS);
    if (!read_paths(paths, &terms, why) ||
        !grant_create(terms, peer, descriptors, MAX(limit_bytes, 0), why))
        return NULL;
    return json_integer(terms.tenant->number);
}

static json_t *detach(json_t *params, struct failure *why)
{
    const char *name;
    if (!rpc_unpack(params, why, "{ss}", "tenant", &name))
        return NULL;
    const struct tenant *tenant = rpc_find_tenant(name, why);
    return tenant ? json_integer(grants_end(tenant, 0)) : NULL;
}

const struct rpc_method rpc_local_methods[] = {
    {"laneway_local_attach", attach},
    {"laneway_local_detach", detach},
    {0},
};
