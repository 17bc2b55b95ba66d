/* Subsystems and their namespaces, under SPDK's method names. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/control/identifiers.h"
#include "dpdk_app/control/overrides.h"
#include "dpdk_app/control/persistence.h"
#include "dpdk_app/control/removal.h"
#include "dpdk_app/control/spdk/spdk.h"

static json_t *create_subsystem(json_t *params, struct failure *why)
{
    const char *nqn, *serial = "00000000000000000000", *model = "laneway";
    json_int_t max_nsid = 0, min_cntlid = 1, max_cntlid = NVME_CNTLID_MAX;
    int allow_any = false, reports_ana = false;
    if (!rpc_unpack(params, why, "{ss s?s s?s s?b s?I s?I s?I s?b}", "nqn", &nqn, "serial_number",
                    &serial, "model_number", &model, "allow_any_host", &allow_any, "max_namespaces",
                    &max_nsid, "min_cntlid", &min_cntlid, "max_cntlid", &max_cntlid,
                    "ana_reporting", &reports_ana) ||
        !subsystem_check_new(nqn, serial, model, why))
        return NULL;
    if (max_nsid < 0 || min_cntlid < 1 || min_cntlid > max_cntlid || max_cntlid > NVME_CNTLID_MAX)
        return RPC_ERROR(
            why, RPC_INVALID_PARAMS,
            "max_namespaces must not be negative, and min_cntlid to max_cntlid lie from 1 to %d",
            NVME_CNTLID_MAX);
    struct subsystem *subsystem = subsystem_create(nqn, serial, model, why);
    if (!subsystem)
        return NULL;
    subsystem->owner = rpc_caller;
    subsystem->reports_ana = reports_ana;
    subsystem->max_nsid = MIN(max_nsid ?: MAX_NSID, MAX_NSID);
    subsystem->min_cntlid = min_cntlid;
    subsystem->max_cntlid = max_cntlid;
    if (!allow_any || spdk_admit_guests(subsystem, why))
        return json_true();
    remove_subsystem(subsystem);
    return NULL;
}

static json_t *delete_subsystem(json_t *params, struct failure *why)
{
    const char *nqn;
    struct subsystem *subsystem;
    if (!rpc_unpack(params, why, "{ss}", "nqn", &nqn) ||
        !(subsystem = rpc_find_subsystem(nqn, false, why)))
        return NULL;
    override_note_removal(subsystem->owner, "subsystem", nqn);
    remove_subsystem(subsystem);
    return json_true();
}

static bool parse_eui64(const char *text, uint64_t *value, struct failure *why)
{
    enum { DIGIT_COUNT = 16 };
    if (text &&
        (strlen(text) != DIGIT_COUNT || strspn(text, "0123456789abcdefABCDEF") != DIGIT_COUNT))
        return FAIL(why, RPC_INVALID_PARAMS, "eui64 must be 16 hexadecimal digits");
    *value = text ? strtoull(text, NULL, 16) : 0;
    return true;
}

static json_t *add_namespace(json_t *params, struct failure *why)
{
    const char *nqn, *volume_name, *uuid = NULL, *nguid = NULL, *eui64 = NULL, *path = NULL;
    json_int_t nsid = 0, group = 0;
    struct subsystem *subsystem;
    if (!rpc_unpack(params, why, "{ss s{ss s?I s?s s?s s?s s?I s?s}}", "nqn", &nqn, "namespace",
                    "bdev_name", &volume_name, "nsid", &nsid, "uuid", &uuid, "nguid", &nguid,
                    "eui64", &eui64, "anagrpid", &group, "ptpl_file", &path) ||
        !(subsystem = rpc_find_subsystem(nqn, false, why)))
        return NULL;
    if (nsid < 0 || nsid > MAX_NSID)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "nsid must be from 1 to %d", MAX_NSID);
    if (group < 0 || group > MAX_NSID)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "anagrpid must be from 1 to %d", MAX_NSID);
    struct namespace_entry wanted = {
        .nsid = nsid, .ana_group = group, .volume = rpc_find_volume(volume_name, why)};
    if (!wanted.volume)
        return NULL;
    uuid_copy(wanted.uuid, wanted.volume->uuid);
    if (!identifier_parse("uuid", uuid, wanted.uuid, why))
        return NULL;
    uuid_copy(wanted.nguid, wanted.uuid);
    if (!identifier_parse("nguid", nguid, wanted.nguid, why) ||
        !parse_eui64(eui64, &wanted.eui64, why))
        return NULL;
    if (path && *path && !rpc_is_rehearsal && !(wanted.reservations.path = strdup(path)))
        return NULL;
    struct namespace_entry *entry = subsystem_add_namespace(subsystem, wanted, why);
    if (!entry) {
        free(wanted.reservations.path);
        return NULL;
    }
    persistence_load(entry);
    return json_integer(entry->nsid);
}

static json_t *drop_namespace(json_t *params, struct failure *why)
{
    const char *nqn;
    json_int_t nsid;
    struct subsystem *subsystem;
    if (!rpc_unpack(params, why, "{ss sI}", "nqn", &nqn, "nsid", &nsid) ||
        !(subsystem = rpc_find_subsystem(nqn, false, why)))
        return NULL;
    struct namespace_entry *entry =
        nsid == (uint32_t)nsid ? subsystem_namespace(subsystem, nsid) : NULL;
    if (!entry)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "%s has no namespace %lld", nqn, nsid);
    if (subsystem->owner == entry->volume->owner)
        override_note_removal(subsystem->owner, "namespace", entry->volume->name);
    remove_namespace(subsystem, entry);
    return json_true();
}

json_t *spdk_describe_listener(const struct listener *listener)
{
    return json_pack("{ss ss ss so}", "trtype", "TCP", "adrfam",
                     listener->family == AF_INET ? "IPv4" : "IPv6", "traddr", listener->address,
                     "trsvcid", json_sprintf("%u", listener->number));
}

json_t *spdk_describe_namespace(const struct namespace_entry *entry)
{
    return json_pack(
        "{si ss so so so* so* ss*}", "nsid", entry->nsid, "bdev_name", entry->volume->name, "nguid",
        nguid_to_json(entry->nguid), "uuid", uuid_to_json(entry->uuid), "eui64",
        entry->eui64 ? json_sprintf("%016llX", (unsigned long long)entry->eui64) : NULL, "anagrpid",
        entry->subsystem->reports_ana ? json_integer(entry->ana_group) : NULL, "ptpl_file",
        entry->reservations.path);
}

json_t *spdk_describe_subsystem_settings(const struct subsystem *subsystem)
{
    return json_pack("{ss sb ss ss si si si so*}", "nqn", subsystem->nqn, "allow_any_host",
                     subsystem->guest != NULL, "serial_number", subsystem->serial, "model_number",
                     subsystem->model, "max_namespaces", subsystem->max_nsid, "min_cntlid",
                     subsystem->min_cntlid, "max_cntlid", subsystem->max_cntlid, "ana_reporting",
                     subsystem->reports_ana ? json_true() : NULL);
}

static void add_host(json_t *list, const struct subsystem *subsystem,
                     const struct listings *listings)
{
    struct access_terms terms = access_terms(subsystem, listings, NULL);
    if (terms.tenant)
        json_array_append_new(list, rpc_with_keys(json_pack("{ss ss}", "nqn", listings->nqn,
                                                            "tenant", terms.tenant->name),
                                                  &terms.keys));
}

static json_t *describe_hosts(const struct subsystem *subsystem)
{
    json_t *list = json_array();
    struct listings listings;
    EACH_MEMBER (number, &subsystem->tenants) {
        const struct members *members = &tenant_members[number];
        for (unsigned i = 0; i < members->host_count; i++) {
            listings = (struct listings){members->hosts[i].nqn, &members->hosts[i]};
            if (!subsystem_find_host(subsystem, listings.nqn))
                add_host(list, subsystem, &listings);
        }
    }
    LIST_EACH (entry, &subsystem->hosts, struct host_entry, link) {
        members_find(entry->nqn, &listings);
        if (entry->kind != HOST_BARRED)
            add_host(list, subsystem, &listings);
    }
    return list;
}

static json_t *describe_subsystem(const struct subsystem *subsystem)
{
    json_t *places = json_array(), *hosts = describe_hosts(subsystem);
    for (unsigned i = 0; i < MAX_LISTENERS; i++) {
        json_t *place =
            subsystem_listener(subsystem, i) ? spdk_describe_listener(listeners[i]) : NULL;
        if (place && access_needs_tls(subsystem, listeners[i]))
            json_object_set_new(place, "secure_channel", json_true());
        json_array_append_new(places, place);
    }

    bool discovery = subsystem == discovery_subsystem;
    json_t *description = json_pack("{ss ss so sb so}", "nqn", subsystem->nqn, "subtype",
                                    discovery ? "Discovery" : "NVMe", "listen_addresses", places,
                                    "allow_any_host", true, "hosts", hosts);
    if (discovery)
        return description;

    json_t *namespaces = json_array(), *local_tenants = json_array();
    EACH_NAMESPACE (entry, subsystem) {
        json_t *namespace = spdk_describe_namespace(entry);
        json_object_del(namespace, "ptpl_file");
        json_object_set_new(namespace, "name", json_string(entry->volume->name));
        json_array_append_new(namespaces, namespace);
    }
    struct tenant_set local = access_local_tenants(subsystem);
    EACH_MEMBER (number, &local)
        json_array_append_new(local_tenants, json_string(tenant_by_number(number)->name));
    json_object_update_new(description, spdk_describe_subsystem_settings(subsystem));
    json_object_update_new(description,
                           json_pack("{sb si si so so}", "passthrough", false, "dmrsl",
                                     DISCARD_RANGE_BLOCKS, "wzsl", WRITE_ZEROES_PAGES_LOG2,
                                     "namespaces", namespaces, "local_tenants", local_tenants));
    return description;
}

static json_t *get_subsystems(json_t *params, struct failure *why)
{
    const char *nqn = NULL;
    if (!rpc_unpack(params, why, "{s?s}", "nqn", &nqn))
        return NULL;
    const struct subsystem *only = nqn ? rpc_find_subsystem(nqn, true, why) : NULL;
    if (nqn && !only)
        return NULL;
    json_t *list = json_array();
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        if (!only || subsystem == only)
            json_array_append_new(list, describe_subsystem(subsystem));
    }
    return list;
}

const struct rpc_method spdk_nvmf_methods[] = {
    {"nvmf_create_subsystem", create_subsystem},  {"nvmf_delete_subsystem", delete_subsystem},
    {"nvmf_get_subsystems", get_subsystems},      {"nvmf_subsystem_add_ns", add_namespace},
    {"nvmf_subsystem_remove_ns", drop_namespace}, {0},
};
