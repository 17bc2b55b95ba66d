/* Who may reach a subsystem, and where. */
#include <errno.h>
#include <string.h>

#include "dpdk_app/control/spdk/qos.h"
#include "dpdk_app/control/removal.h"
#include "dpdk_app/control/rpc.h"
#include "dpdk_app/control/tables.h"
#include "dpdk_app/transport/shm/grant.h"
#include "dpdk_app/transport/tcp/listener.h"

/* Finds or makes the tenant of that name, if the subsystem may have it. */
static struct tenant *imply_tenant(const struct subsystem *subsystem, const char *name,
                                   struct failure *why)
{
    struct tenant *tenant = tenant_by_name(name);
    bool is_new = !tenant;
    if (is_new && !(tenant = tables_create_tenant(name, LANE_THROUGHPUT, why)))
        return NULL;
    tenant->implied |= is_new;
    if (qos_allows(subsystem, tenant, NULL, why))
        return tenant;
    if (is_new)
        tables_destroy_tenant(tenant);
    return NULL;
}

bool rpc_admit_guests(struct subsystem *subsystem, struct failure *why)
{
    struct tenant *guest = imply_tenant(subsystem, GUEST_TENANT, why);
    if (guest)
        subsystem_set_guest(subsystem, guest);
    return guest != NULL;
}

static json_t *allow_any_host(json_t *params, struct failure *why)
{
    const char *nqn;
    int allow_any;
    struct subsystem *subsystem;
    if (!rpc_unpack(params, why, "{ss sb}", "nqn", &nqn, "allow_any_host", &allow_any) ||
        !(subsystem = rpc_find_subsystem(nqn, false, why)))
        return NULL;
    if (!allow_any)
        remove_guests(subsystem);
    return !allow_any || rpc_admit_guests(subsystem, why) ? json_true() : NULL;
}

static json_t *add_host(json_t *params, struct failure *why)
{
    const char *nqn, *host_nqn, *tenant_name = NULL;
    json_t *taken_below;
    struct host_keys keys = {0};
    if (!rpc_unpack(params, why, "{ss ss s?s s?o s?o s?o}", "nqn", &nqn, "host", &host_nqn,
                    "tenant", &tenant_name, "dhchap_key", &taken_below, "dhchap_ctrlr_key",
                    &taken_below, "psk", &taken_below) ||
        !rpc_take_keys(params, &keys, why))
        return NULL;
    struct subsystem *subsystem = rpc_find_subsystem(nqn, false, why);
    if (!subsystem || !subsystem_check_new_host(subsystem, host_nqn, why) ||
        (tenant_name && !rpc_find_tenant(tenant_name, why)))
        return NULL;
    struct tenant *tenant = imply_tenant(subsystem, tenant_name ?: host_nqn, why);
    if (!tenant || !subsystem_add_host(subsystem, host_nqn, tenant, why))
        return NULL;
    tenant->implied &= !tenant_name;
    subsystem_set_keys(subsystem_find_host(subsystem, host_nqn), keys);
    remove_unproven(subsystem); /* it may have come as a guest */
    return json_true();
}

struct allowed_host *rpc_find_host(const struct subsystem *subsystem, const char *host_nqn,
                                   struct failure *why)
{
    struct allowed_host *host = subsystem_find_host(subsystem, host_nqn);
    if (!host)
        failure_set(why, RPC_INTERNAL_ERROR, "%s does not list host %s", subsystem->nqn, host_nqn);
    return host;
}

static json_t *drop_host(json_t *params, struct failure *why)
{
    const char *nqn, *host_nqn;
    struct subsystem *subsystem;
    if (!rpc_unpack(params, why, "{ss ss}", "nqn", &nqn, "host", &host_nqn) ||
        !(subsystem = rpc_find_subsystem(nqn, false, why)))
        return NULL;
    struct allowed_host *host = rpc_find_host(subsystem, host_nqn, why);
    if (!host)
        return NULL;
    remove_host(subsystem, host);
    return json_true();
}

static json_t *set_local_tenants(json_t *params, struct failure *why)
{
    const char *nqn;
    json_t *names;
    struct subsystem *subsystem;
    if (!rpc_unpack(params, why, "{ss so}", "nqn", &nqn, "tenants", &names) ||
        !(subsystem = rpc_find_subsystem(nqn, false, why)))
        return NULL;
    if (!json_is_array(names))
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "tenants must be a list");
    bool before[MAX_TENANTS + 1], *now = subsystem->local_tenants;
    memcpy(before, now, sizeof(before));
    memset(now, 0, sizeof(before));
    bool valid = true;
    for (size_t i = 0; valid && i < json_array_size(names); i++) {
        const struct tenant *tenant =
            rpc_find_tenant(json_string_value(json_array_get(names, i)) ?: "", why);
        if ((valid = tenant))
            now[tenant->number] = true;
    }
    if (!valid || !qos_allows(NULL, NULL, NULL, why)) {
        memcpy(now, before, sizeof(before));
        return NULL;
    }
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        if (before[number] && !now[number])
            grants_end_matching((struct grant_terms){subsystem, tenant_by_number(number)});
    }
    await_dropped_hosts(subsystem);
    return json_true();
}

struct place {
    struct subsystem *subsystem;
    const char *address, *service;
    int tls_only;
};

static bool read_place(json_t *params, struct place *place, struct failure *why)
{
    const char *nqn, *transport, *family = NULL;
    place->tls_only = false;
    if (!rpc_unpack(params, why, "{ss s?b s{ss ss ss s?s}}", "nqn", &nqn, "secure_channel",
                    &place->tls_only, "listen_address", "trtype", &transport, "traddr",
                    &place->address, "trsvcid", &place->service, "adrfam", &family) ||
        !rpc_check_transport(transport, why))
        return false;
    if (family && strcasecmp(family, strchr(place->address, ':') ? "ipv6" : "ipv4") != 0)
        return FAIL(why, RPC_INVALID_PARAMS, "adrfam is not the family of traddr");
    return (place->subsystem = rpc_find_subsystem(nqn, true, why)) != NULL;
}

static json_t *add_listener(json_t *params, struct failure *why)
{
    struct place place;
    const struct port *port;
    if (!read_place(params, &place, why) ||
        !(port = listener_open(place.address, place.service, why)))
        return NULL;
    if (place.subsystem->ports[port->index] &&
        place.subsystem->tls_only[port->index] != place.tls_only)
        return RPC_ERROR(why, -EEXIST,
                         "%s listens there with another secure_channel; remove that first",
                         place.subsystem->nqn);
    place.subsystem->tls_only[port->index] = place.tls_only;
    subsystem_add_port(place.subsystem, port);
    remove_unproven(place.subsystem); /* discovery answers at every port */
    return json_true();
}

static json_t *drop_listener(json_t *params, struct failure *why)
{
    struct place place;
    union socket_address address;
    if (!read_place(params, &place, why) ||
        !listener_parse(place.address, place.service, &address, why))
        return NULL;
    const struct port *port = listener_find(&address);
    if (!port || !place.subsystem->ports[port->index])
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "%s does not listen there", place.subsystem->nqn);
    remove_listener(place.subsystem, port);
    return json_true();
}

static json_t *start(json_t *params, struct failure *why)
{
    if (!rpc_unpack(params, why, "{}"))
        return NULL;
    listeners_start();
    return json_true();
}

const struct rpc_method rpc_access_methods[] = {
    {"nvmf_subsystem_add_host", add_host},
    {"nvmf_subsystem_remove_host", drop_host},
    {"nvmf_subsystem_allow_any_host", allow_any_host},
    {"nvmf_subsystem_add_listener", add_listener},
    {"nvmf_subsystem_remove_listener", drop_listener},
    {"laneway_subsystem_set_local_tenants", set_local_tenants},
    {"laneway_start", start},
    {0},
};
