/* Who may reach a subsystem, and where. */
#include <errno.h>
#include <string.h>

#include "dpdk_app/control/removal.h"
#include "dpdk_app/control/spdk/spdk.h"
#include "dpdk_app/nvme/ana.h"
#include "dpdk_app/transport/tcp/listener.h"

static json_t *implied; /* its keys are tenants' names */

bool tenant_is_implied(const struct tenant *tenant)
{
    return json_object_get(implied, tenant->name);
}

void implied_keep(const char *name)
{
    json_object_del(implied, name ?: "");
}

/* Or such tenants would use up the numbers. */
void implied_remove_spare(void)
{
    for (unsigned number = 1; json_object_size(implied) && number <= MAX_TENANTS; number++) {
        struct tenant *tenant = tenant_by_number(number);
        if (tenant && tenant_is_implied(tenant) && !subsystem_admitting(tenant)) {
            implied_keep(tenant->name);
            remove_tenant(tenant);
        }
    }
}

/* Finds or makes the tenant of that name. */
static struct tenant *imply_tenant(const char *name, struct failure *why)
{
    struct tenant *tenant = tenant_by_name(name);
    if (!tenant && (tenant = rpc_create_tenant(name, LANE_THROUGHPUT, why)))
        json_object_set_new(implied = implied ?: json_object(), name, json_true());
    return tenant;
}

bool spdk_admit_guests(struct subsystem *subsystem, struct failure *why)
{
    struct tenant *guest = imply_tenant(GUEST_TENANT, why);
    subsystem->guest = guest ?: subsystem->guest;
    return guest != NULL;
}

static json_t *reviewed(struct subsystem *subsystem)
{
    review_access(subsystem);
    return json_true();
}

static json_t *allow_any_host(json_t *params, struct failure *why)
{
    const char *nqn;
    int allow_any;
    struct subsystem *subsystem;
    if (!rpc_unpack(params, why, "{ss sb}", "nqn", &nqn, "allow_any_host", &allow_any) ||
        !(subsystem = rpc_find_subsystem(nqn, false, why)) ||
        (allow_any && !spdk_admit_guests(subsystem, why)))
        return NULL;
    if (!allow_any)
        subsystem->guest = NULL;
    return reviewed(subsystem);
}

/* A host as one subsystem knows it. */
struct known_host {
    struct subsystem *subsystem;
    struct listings listings;
    struct host_entry *entry;
    const struct listed_host *listing; /* by one of the subsystem's own tenants */
};

/* False if it is not admitted by name. */
static bool look_up(const char *host_nqn, struct known_host *host)
{
    members_find(host_nqn, &host->listings);
    host->entry = subsystem_find_host(host->subsystem, host_nqn);
    host->listing = access_listing(host->subsystem, &host->listings);
    return host->entry ? host->entry->kind != HOST_BARRED : host->listing != NULL;
}

static bool find_host(const char *nqn, const char *host_nqn, struct known_host *host,
                      struct failure *why)
{
    return (host->subsystem = rpc_find_subsystem(nqn, false, why)) &&
           (look_up(host_nqn, host) ||
            FAIL(why, RPC_INTERNAL_ERROR, "%s does not list host %s", nqn, host_nqn));
}

static json_t *add_host(json_t *params, struct failure *why)
{
    const char *nqn, *host_nqn, *tenant_name = NULL;
    json_t *taken_below;
    struct host_keys keys = {0};
    struct known_host host;
    if (!rpc_unpack(params, why, "{ss ss s?s s?o s?o s?o}", "nqn", &nqn, "host", &host_nqn,
                    "tenant", &tenant_name, "dhchap_key", &taken_below, "dhchap_ctrlr_key",
                    &taken_below, "psk", &taken_below) ||
        !rpc_take_keys(params, &keys, why) ||
        !(host.subsystem = rpc_find_subsystem(nqn, false, why)) || !nqn_check(host_nqn, why))
        return NULL;
    if (look_up(host_nqn, &host))
        return RPC_ERROR(why, -EEXIST, "%s already admits %s", nqn, host_nqn);
    /* A host that a tenant lists is that tenant's here too, for only as long as it is listed. */
    bool follows_listing = !tenant_name && host.listings.first;
    const char *name = follows_listing ? host.listings.first->tenant->name : tenant_name ?: host_nqn;
    struct tenant *tenant =
        tenant_name && !rpc_find_tenant(name, why) ? NULL : imply_tenant(name, why);
    struct host_entry *entry = tenant ? subsystem_note_host(host.subsystem, host_nqn, why) : NULL;
    if (!entry)
        return NULL;
    implied_keep(tenant_name);
    entry->kind = HOST_ADDED;
    entry->keys = keys;
    entry->tenant = follows_listing ? NULL : tenant;
    entry->names_tenant = tenant_name != NULL;
    return reviewed(host.subsystem); /* it may have come as a guest */
}

static json_t *drop_host(json_t *params, struct failure *why)
{
    const char *nqn, *host_nqn;
    struct known_host host;
    struct host_entry *entry;
    if (!rpc_unpack(params, why, "{ss ss}", "nqn", &nqn, "host", &host_nqn) ||
        !find_host(nqn, host_nqn, &host, why) ||
        !(entry = subsystem_note_host(host.subsystem, host_nqn, why)))
        return NULL;
    entry->kind = HOST_BARRED; /* which the review drops, unless a tenant lists it */
    entry->keys = (struct host_keys){0};
    entry->tenant = NULL;
    return reviewed(host.subsystem);
}

/* As in SPDK, a DH-HMAC-CHAP key that is left out goes. SPDK has no `psk` here, so that stays. */
static json_t *set_keys(json_t *params, struct failure *why)
{
    const char *nqn, *host_nqn;
    json_t *taken_below;
    struct known_host host;
    if (!rpc_unpack(params, why, "{ss ss s?o s?o s?o}", "nqn", &nqn, "host", &host_nqn,
                    "dhchap_key", &taken_below, "dhchap_ctrlr_key", &taken_below, "psk",
                    &taken_below) ||
        !find_host(nqn, host_nqn, &host, why))
        return NULL;
    struct host_keys keys = {.psk = host.entry ? host.entry->keys.psk : host.listing->keys.psk};
    struct host_entry *entry = rpc_take_keys(params, &keys, why)
                                   ? subsystem_note_host(host.subsystem, host_nqn, why)
                                   : NULL;
    if (!entry)
        return NULL;
    if (!host.entry) {
        entry->kind = HOST_REKEYED;
        entry->replaced_keys = access_fingerprint(&host.listing->keys);
    }
    entry->keys = keys;
    return reviewed(host.subsystem);
}

static bool read_address(json_t *given, const char **address, const char **service,
                         struct failure *why)
{
    const char *transport, *family = NULL;
    if (!rpc_unpack(given, why, "{ss ss ss s?s}", "trtype", &transport, "traddr", address,
                    "trsvcid", service, "adrfam", &family) ||
        !spdk_check_transport(transport, why))
        return false;
    return !family || strcasecmp(family, strchr(*address, ':') ? "ipv6" : "ipv4") == 0 ||
           FAIL(why, RPC_INVALID_PARAMS, "adrfam is not the family of traddr");
}

struct listener *spdk_find_listener(const struct subsystem *subsystem, json_t *address,
                                    struct failure *why)
{
    const char *host, *service;
    union socket_address parsed;
    if (!read_address(address, &host, &service, why) ||
        !listener_parse(host, service, &parsed, why))
        return NULL;
    struct listener *listener = listener_find(&parsed);
    if (listener && subsystem_listener(subsystem, listener->index))
        return listener;
    failure_set(why, RPC_INVALID_PARAMS, "%s does not listen there", subsystem->nqn);
    return NULL;
}

static json_t *add_listener(json_t *params, struct failure *why)
{
    const char *nqn, *host, *service, *state_name = NULL;
    json_t *address;
    int tls_only = false;
    enum nvme_ana_state state;
    struct subsystem *subsystem;
    const struct listener *listener;
    if (!rpc_unpack(params, why, "{ss s?b so s?s}", "nqn", &nqn, "secure_channel", &tls_only,
                    "listen_address", &address, "ana_state", &state_name) ||
        !read_address(address, &host, &service, why) ||
        !(subsystem = rpc_find_subsystem(nqn, true, why)) ||
        !spdk_read_ana_state(subsystem, state_name, &state, why) ||
        !(listener = listener_open(host, service, why)))
        return NULL;
    unsigned index = listener->index;
    if (subsystem_listener(subsystem, index)) {
        if (access_needs_tls(subsystem, listener) == tls_only)
            return json_true();
        return RPC_ERROR(why, -EEXIST,
                         "%s listens there with another secure_channel; remove that first",
                         subsystem->nqn);
    }
    if (!ana_set(subsystem, index, 0, state))
        return NULL;
    subsystem->listener_overrides[index] = AS_OWNED;
    if (!subsystem_listener(subsystem, index))
        subsystem->listener_overrides[index] = GIVEN;
    subsystem->tls_only[index] = tls_only;
    return reviewed(subsystem);
}

static json_t *drop_listener(json_t *params, struct failure *why)
{
    const char *nqn;
    json_t *address;
    struct subsystem *subsystem;
    struct listener *listener;
    if (!rpc_unpack(params, why, "{ss so}", "nqn", &nqn, "listen_address", &address) ||
        !(subsystem = rpc_find_subsystem(nqn, true, why)) ||
        !(listener = spdk_find_listener(subsystem, address, why)))
        return NULL;
    (void)ana_set(subsystem, listener->index, 0, NVME_ANA_OPTIMIZED);
    subsystem->tls_only[listener->index] = false;
    subsystem->listener_overrides[listener->index] = AS_OWNED;
    if (subsystem_listener(subsystem, listener->index))
        subsystem->listener_overrides[listener->index] = TAKEN;
    review_access(subsystem);
    remove_listener_if_unused(listener);
    return json_true();
}

static json_t *get_listeners(json_t *params, struct failure *why)
{
    const char *nqn;
    const struct subsystem *subsystem;
    if (!rpc_unpack(params, why, "{ss}", "nqn", &nqn) ||
        !(subsystem = rpc_find_subsystem(nqn, true, why)))
        return NULL;
    json_t *list = json_array();
    for (unsigned i = 0; i < MAX_LISTENERS; i++) {
        if (subsystem_listener(subsystem, i))
            json_array_append_new(
                list, json_pack("{so so*}", "address", spdk_describe_listener(listeners[i]),
                                "ana_states", spdk_describe_ana_states(subsystem, i, false)));
    }
    return list;
}

const struct rpc_method spdk_access_methods[] = {
    {"nvmf_subsystem_add_host", add_host},
    {"nvmf_subsystem_remove_host", drop_host},
    {"nvmf_subsystem_set_keys", set_keys},
    {"nvmf_subsystem_allow_any_host", allow_any_host},
    {"nvmf_subsystem_add_listener", add_listener},
    {"nvmf_subsystem_remove_listener", drop_listener},
    {"nvmf_subsystem_get_listeners", get_listeners},
    {0},
};
