/* Subsystems, with their namespaces, hosts and listeners, under SPDK's method names. */
#include <errno.h>
#include <string.h>

#include "dpdk_app/control/identifiers.h"
#include "dpdk_app/control/tables.h"
#include "dpdk_app/net/listener.h"

static struct subsystem *find_subsystem(const char *nqn, bool discovery_too, struct failure *why)
{
    struct subsystem *subsystem = subsystem_by_nqn(nqn);
    if (subsystem && (discovery_too || subsystem != discovery_subsystem))
        return subsystem;
    failure_set(why, RPC_INVALID_PARAMS, "there is no NVM subsystem %s", nqn);
    return NULL;
}

static struct tenant *find_or_create_tenant(const char *name, struct failure *why)
{
    struct tenant *tenant = tenant_by_name(name);
    return tenant ? tenant : tables_create_tenant(name, LANE_THROUGHPUT, why);
}

static json_t *create_subsystem(json_t *params, struct failure *why)
{
    const char *nqn, *serial = "00000000000000000000", *model = "laneway";
    int allow_any = false;
    if (!rpc_unpack(params, why, "{ss s?s s?s s?b}", "nqn", &nqn, "serial_number", &serial,
                    "model_number", &model, "allow_any_host", &allow_any))
        return NULL;
    if (!subsystem_check_new(nqn, serial, model, why))
        return NULL;
    struct tenant *guest = allow_any ? find_or_create_tenant(GUEST_TENANT, why) : NULL;
    if (allow_any && !guest)
        return NULL;
    struct subsystem *subsystem = subsystem_create(nqn, serial, model, why);
    if (!subsystem)
        return NULL;
    subsystem_set_guest(subsystem, guest);
    return json_true();
}

static json_t *add_namespace(json_t *params, struct failure *why)
{
    const char *nqn, *volume_name, *uuid = NULL, *nguid = NULL;
    json_int_t nsid = 0;
    if (!rpc_unpack(params, why, "{ss s{ss s?I s?s s?s}}", "nqn", &nqn, "namespace", "bdev_name",
                    &volume_name, "nsid", &nsid, "uuid", &uuid, "nguid", &nguid))
        return NULL;
    struct subsystem *subsystem = find_subsystem(nqn, false, why);
    if (!subsystem)
        return NULL;
    if (nsid < 0 || nsid > MAX_NSID)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "nsid must be from 1 to %d", MAX_NSID);
    struct namespace_entry wanted = {.nsid = nsid, .volume = volume_by_name(volume_name)};
    if (!wanted.volume)
        return RPC_ERROR(why, -ENODEV, "there is no volume \"%s\"", volume_name);
    uuid_copy(wanted.uuid, wanted.volume->uuid);
    if (!identifier_parse("uuid", uuid, wanted.uuid, why))
        return NULL;
    uuid_copy(wanted.nguid, wanted.uuid);
    if (!identifier_parse("nguid", nguid, wanted.nguid, why))
        return NULL;
    const struct namespace_entry *entry = subsystem_add_namespace(subsystem, wanted, why);
    return entry ? json_integer(entry->nsid) : NULL;
}

static json_t *add_host(json_t *params, struct failure *why)
{
    const char *nqn, *host_nqn, *tenant_name = NULL;
    if (!rpc_unpack(params, why, "{ss ss s?s}", "nqn", &nqn, "host", &host_nqn, "tenant",
                    &tenant_name))
        return NULL;
    struct subsystem *subsystem = find_subsystem(nqn, false, why);
    if (!subsystem || !subsystem_check_new_host(subsystem, host_nqn, why))
        return NULL;
    struct tenant *tenant =
        tenant_name ? tenant_by_name(tenant_name) : find_or_create_tenant(host_nqn, why);
    if (!tenant && tenant_name)
        return RPC_ERROR(why, -ENODEV, "there is no tenant \"%s\"", tenant_name);
    return tenant && subsystem_add_host(subsystem, host_nqn, tenant, why) ? json_true() : NULL;
}

static json_t *add_listener(json_t *params, struct failure *why)
{
    const char *nqn, *transport, *address, *service, *family = NULL;
    if (!rpc_unpack(params, why, "{ss s{ss ss ss s?s}}", "nqn", &nqn, "listen_address", "trtype",
                    &transport, "traddr", &address, "trsvcid", &service, "adrfam", &family))
        return NULL;
    if (strcasecmp(transport, "tcp") != 0)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "trtype must be TCP");
    if (family && strcasecmp(family, strchr(address, ':') ? "ipv6" : "ipv4") != 0)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "adrfam is not the family of traddr");
    struct subsystem *subsystem = find_subsystem(nqn, true, why);
    const struct port *port = subsystem ? listener_open(address, service, why) : NULL;
    if (!port)
        return NULL;
    subsystem_add_port(subsystem, port);
    return json_true();
}

static json_t *describe_subsystem(const struct subsystem *subsystem)
{
    json_t *listeners = json_array(), *hosts = json_array();
    for (unsigned i = 0; i < MAX_PORTS; i++) {
        const struct port *port = subsystem->ports[i];
        if (port)
            json_array_append_new(listeners, json_pack("{ss ss ss so}", "trtype", "TCP", "adrfam",
                                                       port->family == AF_INET ? "IPv4" : "IPv6",
                                                       "traddr", port->address, "trsvcid",
                                                       json_sprintf("%u", port->number)));
    }
    LIST_EACH (host, &subsystem->hosts, struct allowed_host, link)
        json_array_append_new(hosts,
                              json_pack("{ss ss}", "nqn", host->nqn, "tenant", host->tenant->name));
    bool discovery = subsystem == discovery_subsystem;
    json_t *description =
        json_pack("{ss ss so sb so}", "nqn", subsystem->nqn, "subtype",
                  discovery ? "Discovery" : "NVMe", "listen_addresses", listeners, "allow_any_host",
                  discovery || subsystem->guest, "hosts", hosts);
    if (discovery)
        return description;

    json_t *namespaces = json_array();
    EACH_NAMESPACE (entry, subsystem)
        json_array_append_new(
            namespaces, json_pack("{si ss ss so so}", "nsid", entry->nsid, "bdev_name",
                                  entry->volume->name, "name", entry->volume->name, "nguid",
                                  nguid_to_json(entry->nguid), "uuid", uuid_to_json(entry->uuid)));
    json_object_update_new(description,
                           json_pack("{ss ss si so}", "serial_number", subsystem->serial,
                                     "model_number", subsystem->model, "max_namespaces", MAX_NSID,
                                     "namespaces", namespaces));
    return description;
}

static json_t *get_subsystems(json_t *params, struct failure *why)
{
    const char *nqn = NULL;
    if (!rpc_unpack(params, why, "{s?s}", "nqn", &nqn))
        return NULL;
    const struct subsystem *only = nqn ? find_subsystem(nqn, true, why) : NULL;
    if (nqn && !only)
        return NULL;
    json_t *list = json_array();
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        if (!only || subsystem == only)
            json_array_append_new(list, describe_subsystem(subsystem));
    }
    return list;
}

static json_t *start(json_t *params, struct failure *why)
{
    if (!rpc_unpack(params, why, "{}"))
        return NULL;
    listeners_start();
    return json_true();
}

const struct rpc_method rpc_nvmf_methods[] = {
    {"nvmf_create_subsystem", create_subsystem},
    {"nvmf_get_subsystems", get_subsystems},
    {"nvmf_subsystem_add_ns", add_namespace},
    {"nvmf_subsystem_add_host", add_host},
    {"nvmf_subsystem_add_listener", add_listener},
    {"laneway_start", start},
    {0},
};
