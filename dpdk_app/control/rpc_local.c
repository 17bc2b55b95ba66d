/* Local clients. The agent has judged who they are, and what they may reach. */
#include <errno.h>
#include <string.h>

#include "dpdk_app/control/identifiers.h"
#include "dpdk_app/control/removal.h"
#include "dpdk_app/control/rpc.h"
#include "dpdk_app/nvme/access.h"
#include "dpdk_app/transport/shm/grant.h"

unsigned rpc_read_local_paths(const json_t *names)
{
    unsigned paths = 0;
    size_t index;
    const json_t *name;
    json_array_foreach (names, index, name) {
        for (enum local_path path = 0; json_is_string(name) && path < LOCAL_PATH_COUNT; path++)
            paths |= !strcmp(json_string_value(name), local_path_name(path)) << path;
    }
    return paths;
}

static bool read_paths(const json_t *names, struct grant_terms *terms, struct failure *why)
{
    terms->paths = names ? rpc_read_local_paths(names) : 1U << LOCAL_DIRECT;

    size_t count = (size_t)__builtin_popcount(terms->paths);
    bool fits = terms->for_vm ? count && !(terms->paths & 1U << LOCAL_MEDIATED) : count == 1;
    return (fits && (!names || count == json_array_size(names))) ||
           FAIL(why, RPC_INVALID_PARAMS,
                "paths must list one of direct, mediated and shared; or for a VM, direct, shared "
                "or both");
}

static json_t *attach(json_t *params, struct failure *why)
{
    const char *nqn, *tenant, *peer, *host_nqn = "";
    json_t *paths = NULL;
    json_int_t limit_bytes, nsid = 0, uid = -1;
    int for_vm = false;
    if (!rpc_unpack(params, why, "{ss ss ss sI s?o s?I s?b s?I s?s}", "nqn", &nqn, "tenant",
                    &tenant, "peer", &peer, "limit_bytes", &limit_bytes, "paths", &paths, "nsid",
                    &nsid, "vm", &for_vm, "uid", &uid, "host", &host_nqn))
        return NULL;
    struct grant_terms terms = {subsystem_by_nqn(nqn), tenant_by_name(tenant), .for_vm = for_vm,
                                .by_membership = uid >= 0, .uid = uid};
    if (!terms.subsystem || terms.subsystem == discovery_subsystem || !terms.tenant)
        return RPC_ERROR(why, -ENODEV, "there is no such subsystem or tenant");
    (void)snprintf(terms.host_nqn, sizeof(terms.host_nqn), "%s", host_nqn);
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
    return json_integer(tenant_mark(terms.tenant->number));
}

static json_t *detach(json_t *params, struct failure *why)
{
    const char *name;
    if (!rpc_unpack(params, why, "{ss}", "tenant", &name))
        return NULL;
    const struct tenant *tenant = rpc_find_tenant(name, why);
    return tenant ? json_integer(grants_end(tenant, 0)) : NULL;
}

static json_t *set_local_tenants(json_t *params, struct failure *why)
{
    const char *nqn;
    json_t *names;
    struct subsystem *subsystem;
    struct tenant_set wanted;
    if (!rpc_unpack(params, why, "{ss so}", "nqn", &nqn, "tenants", &names) ||
        !(subsystem = rpc_find_subsystem(nqn, false, why)) ||
        !rpc_read_tenants(names, &wanted, why))
        return NULL;
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        struct tenant *tenant = tenant_by_number(number);
        if (!tenant)
            continue;
        bool admits = tenant_set_has(&wanted, number);
        if (!admits && access_admits_locally(subsystem, tenant))
            grants_end_matching((struct grant_terms){subsystem, tenant});
        bool as_owned = admits == access_owner_admits_locally(subsystem, tenant);
        subsystem_override_local(subsystem, number, as_owned ? AS_OWNED : admits ? GIVEN : TAKEN);
    }
    review_access(subsystem);
    return json_true();
}

static json_t *describe_offer(const struct subsystem *subsystem, uid_t uid)
{
    json_t *tenants = json_array(), *namespaces = json_array(), *places = json_array();
    struct tenant_set local = access_local_tenants(subsystem);
    EACH_MEMBER (number, &local) {
        if (members_have_user(tenant_by_number(number), uid))
            json_array_append_new(tenants, json_string(tenant_by_number(number)->name));
    }
    EACH_NAMESPACE (entry, subsystem) {
        const struct volume *volume = entry->volume;
        json_array_append_new(
            namespaces, json_pack("{si so si sI sb sb sb}", "nsid", entry->nsid, "uuid",
                                  uuid_to_json(entry->uuid), "block_shift", volume->block_shift,
                                  "block_count", (json_int_t)(volume->bytes >> volume->block_shift),
                                  "read_only", volume->read_only, "available", volume->available,
                                  "is_shared", volume->is_shared));
    }
    for (unsigned i = 0; i < MAX_LISTENERS; i++) {
        if (subsystem_listener(subsystem, i))
            json_array_append_new(places, json_integer(i));
    }
    return json_pack("{ss so so so}", "nqn", subsystem->nqn, "tenants", tenants, "namespaces",
                     namespaces, "listeners", places);
}

/* What the agent needs to answer a local client: the listeners, and the subsystems of that name. */
static json_t *get_offers(json_t *params, struct failure *why)
{
    const char *name, *host_nqn = "";
    json_int_t uid;
    if (!rpc_unpack(params, why, "{ss sI s?s}", "name", &name, "uid", &uid, "host", &host_nqn))
        return NULL;
    json_t *offers = json_array(), *places = json_array(), *listers = json_array();
    struct listings listings;
    members_find(host_nqn, &listings);
    EACH_LISTING (host, &listings)
        json_array_append_new(listers, json_string(host->tenant->name));
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        const char *colon = strrchr(subsystem->nqn, ':');
        if (strcmp(subsystem->nqn, name) == 0 || (colon && strcmp(colon + 1, name) == 0))
            json_array_append_new(offers, describe_offer(subsystem, uid));
    }
    for (unsigned i = 0; i < MAX_LISTENERS; i++)
        json_array_append_new(places, listeners[i] ? rpc_describe_listener_settings(listeners[i])
                                                   : json_null());
    return json_pack("{so so so sb}", "listers", listers, "listeners", places, "subsystems", offers,
                     "changing", access_is_changing);
}

const struct rpc_method rpc_local_methods[] = {
    {"laneway_subsystem_set_local_tenants", set_local_tenants},
    {"laneway_local_get_offers", get_offers},
    {"laneway_local_attach", attach},
    {"laneway_local_detach", detach},
    {0},
};
