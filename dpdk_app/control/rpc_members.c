/* Who belongs to a tenant, and which tenants a subsystem or a listener serves. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/control/removal.h"
#include "dpdk_app/control/rpc.h"
#include "dpdk_app/transport/tcp/listener.h"
#include "ports/tcp/endpoint.h"

static json_t *given_members[MAX_TENANTS + 1];

struct subsystem *rpc_find_subsystem(const char *nqn, bool discovery_too, struct failure *why)
{
    struct subsystem *subsystem = subsystem_by_nqn(nqn);
    if (subsystem && (discovery_too || subsystem != discovery_subsystem))
        return subsystem;
    failure_set(why, RPC_INVALID_PARAMS, "there is no NVM subsystem %s", nqn);
    return NULL;
}

bool rpc_read_tenants(const json_t *names, struct tenant_set *set, struct failure *why)
{
    *set = (struct tenant_set){0};
    for (size_t i = 0; i < json_array_size(names); i++) {
        const struct tenant *tenant =
            rpc_find_tenant(json_string_value(json_array_get(names, i)) ?: "", why);
        if (!tenant)
            return false;
        tenant_set_put(set, tenant->number, true);
    }
    return json_is_array(names) || FAIL(why, RPC_INVALID_PARAMS, "tenants must be a list");
}

/* ---- Members ---- */

static bool read_subnet(const char *text, struct subnet *subnet)
{
    char address[INET6_ADDRSTRLEN], *end;
    size_t length = strcspn(text, "/");
    if (length >= sizeof(address) || !text[length] || !text[length + 1])
        return false;
    *(char *)mempcpy(address, text, length) = '\0';
    unsigned long bits = strtoul(text + length + 1, &end, 10),
                  mapped_bits = strchr(address, ':') ? 0 : 96;
    subnet->prefix_bits = bits + mapped_bits;
    return !*end && bits <= 128 - mapped_bits && ip_parse(address, &subnet->address);
}

static bool allocate(const json_t *list, void *items, size_t item_bytes, struct failure *why)
{
    if (list && !json_is_array(list))
        return FAIL(why, RPC_INVALID_PARAMS, "hosts, addresses and uids are lists");
    return (*(void **)items = calloc(json_array_size(list) + 1, item_bytes)) ||
           FAIL(why, -ENOMEM, "no memory for a tenant's members");
}

static bool read_host(json_t *given, struct listed_host *host, struct failure *why)
{
    const char *nqn;
    json_t *keys = NULL, *retiring = NULL, *addresses = NULL;
    if (!rpc_unpack(given, why, "{ss s?o s?o s?o}", "nqn", &nqn, "keys", &keys, "retiring_keys",
                    &retiring, "addresses", &addresses) ||
        !nqn_check(nqn, why) || !rpc_take_keys(keys, &host->keys, why) ||
        !rpc_take_keys(retiring, &host->retiring, why) ||
        !allocate(addresses, &host->subnets, sizeof(struct subnet), why))
        return false;
    memcpy(host->nqn, nqn, strlen(nqn));
    while (host->subnet_count < json_array_size(addresses)) {
        const char *text = json_string_value(json_array_get(addresses, host->subnet_count));
        if (!read_subnet(text ?: "", &host->subnets[host->subnet_count++]))
            return FAIL(why, RPC_INVALID_PARAMS, "an address is written like \"192.0.2.0/24\"");
    }
    return true;
}

static bool read_members(const json_t *hosts, const json_t *uids, struct tenant *tenant,
                         struct members *members, struct failure *why)
{
    if (!allocate(hosts, &members->hosts, sizeof(struct listed_host), why) ||
        !allocate(uids, &members->uids, sizeof(uid_t), why))
        return false;
    for (size_t i = 0; i < json_array_size(hosts); i++) {
        members->hosts[members->host_count++].tenant = tenant;
        if (!read_host(json_array_get(hosts, i), &members->hosts[i], why))
            return false;
    }
    for (size_t i = 0; i < json_array_size(uids); i++) {
        json_int_t uid = json_integer_value(json_array_get(uids, i));
        if (!json_is_integer(json_array_get(uids, i)) || uid != (uid_t)uid)
            return FAIL(why, RPC_INVALID_PARAMS, "a uid is a number from 0 to 2^32 - 1");
        members->uids[members->uid_count++] = uid;
    }
    return true;
}

const json_t *rpc_tenant_members(const struct tenant *tenant)
{
    return given_members[tenant->number];
}

void rpc_forget_members(const struct tenant *tenant)
{
    members_clear(&tenant_members[tenant->number]);
    json_decref(given_members[tenant->number]);
    given_members[tenant->number] = NULL;
}

static bool check_caller(enum owner owner, struct failure *why)
{
    return owner == OWNER_RPC || owner == rpc_caller ||
           FAIL(why, -EPERM,
                "the agent keeps that; change it in the configuration file, or by command");
}

static json_t *set_members(json_t *params, struct failure *why)
{
    const char *name;
    json_t *hosts = NULL, *uids = NULL, *paths = NULL;
    struct tenant *tenant;
    if (!rpc_unpack(params, why, "{ss s?o s?o s?o}", "name", &name, "hosts", &hosts, "uids", &uids,
                    "local", &paths) ||
        !(tenant = rpc_find_tenant(name, why)) || !check_caller(tenant->owner, why))
        return NULL;
    struct members members = {.local_paths = rpc_read_local_paths(paths)};
    if (!read_members(hosts, uids, tenant, &members, why)) {
        members_clear(&members);
        return NULL;
    }
    rpc_forget_members(tenant);
    members_set(tenant, members);
    given_members[tenant->number] = json_incref(params);
    review_access(NULL);
    return json_true();
}

/* ---- Subsystems ---- */

static bool read_hosts(const json_t *nqns, json_t **set, struct failure *why)
{
    if (nqns && !json_is_array(nqns))
        return FAIL(why, RPC_INVALID_PARAMS, "hosts must be a list");
    for (size_t i = 0; i < json_array_size(nqns); i++) {
        if (!nqn_check(json_string_value(json_array_get(nqns, i)) ?: "", why))
            return false;
    }
    return !nqns || (*set = rpc_set_of(nqns)) || FAIL(why, -ENOMEM, "no memory for hosts");
}

static json_t *set_subsystem(json_t *params, struct failure *why)
{
    const char *nqn;
    json_t *names, *hosts = NULL, *only_hosts = NULL;
    int wants_guests = false, is_hidden = false;
    struct subsystem *subsystem;
    struct tenant_set wanted;
    struct tenant *guest = NULL;
    if (!rpc_unpack(params, why, "{ss so s?b s?o s?b}", "nqn", &nqn, "tenants", &names, "guests",
                    &wants_guests, "hosts", &hosts, "hidden", &is_hidden) ||
        !(subsystem = rpc_find_subsystem(nqn, false, why)) ||
        !check_caller(subsystem->owner, why) || !rpc_read_tenants(names, &wanted, why) ||
        (wants_guests && !(guest = rpc_find_tenant(GUEST_TENANT, why))) ||
        !read_hosts(hosts, &only_hosts, why))
        return NULL;
    struct tenant_set changed;
    for (size_t i = 0; i < ARRAY_LENGTH(changed.words); i++)
        changed.words[i] = wanted.words[i] ^ subsystem->tenants.words[i];
    EACH_MEMBER (number, &changed)
        subsystem_override_local(subsystem, number, AS_OWNED);
    if (wants_guests != subsystem->wants_guests)
        subsystem->guest = guest;
    json_decref(subsystem->only_hosts);
    subsystem->only_hosts = only_hosts;
    subsystem->tenants = wanted;
    subsystem->wants_guests = wants_guests;
    subsystem->is_hidden = is_hidden;
    review_access(subsystem);
    return json_true();
}

/* ---- Listeners ---- */

json_t *rpc_describe_listener_settings(const struct listener *listener)
{
    return json_pack("{ss so sb sb so*}", "traddr", listener->address, "trsvcid",
                     json_sprintf("%u", listener->number), "tls", listener->tls_only,
                     "trust_host_names", listener->trusts_names, "tenants",
                     rpc_keys_of(listener->tenants));
}

static json_t *set_listener(json_t *params, struct failure *why)
{
    const char *address, *service;
    int tls_only = false, trusts_names = false;
    json_t *names = NULL;
    struct listener *listener;
    if (!rpc_unpack(params, why, "{ss ss s?b s?b s?o}", "traddr", &address, "trsvcid", &service,
                    "tls", &tls_only, "trust_host_names", &trusts_names, "tenants", &names) ||
        !(listener = listener_open(address, service, why)) || !check_caller(listener->owner, why))
        return NULL;
    listener->owner = rpc_caller;
    listener->tls_only = tls_only;
    listener->trusts_names = trusts_names;
    json_decref(listener->tenants);
    listener->tenants = rpc_set_of(names);
    review_access(NULL);
    return json_true();
}

/* It stays for subsystems that RPC has put on it. */
static json_t *release_listener(json_t *params, struct failure *why)
{
    const char *address, *service;
    union socket_address parsed;
    if (!rpc_unpack(params, why, "{ss ss}", "traddr", &address, "trsvcid", &service) ||
        !listener_parse(address, service, &parsed, why))
        return NULL;
    struct listener *listener = listener_find(&parsed);
    if (!listener || !check_caller(listener->owner, why))
        return listener ? NULL : RPC_ERROR(why, -ENOENT, "there is no such listener");
    listener->owner = OWNER_RPC;
    listener->trusts_names = false;
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        subsystem->listener_overrides[listener->index] &= ~TAKEN;
        subsystem->tls_only[listener->index] &=
            subsystem_listener(subsystem, listener->index) != NULL;
    }
    review_access(NULL);
    remove_listener_if_unused(listener);
    return json_true();
}

const struct rpc_method rpc_member_methods[] = {
    {"laneway_tenant_set_members", set_members},
    {"laneway_subsystem_set", set_subsystem},
    {"laneway_listener_set", set_listener},
    {"laneway_listener_release", release_listener},
    {0},
};
