/* What an owner's reconciler asks: all that is here now, and who owns it. */
#include "dpdk_app/control/identifiers.h"
#include "dpdk_app/control/opening.h"
#include "dpdk_app/control/operation.h"
#include "dpdk_app/control/overrides.h"
#include "dpdk_app/nvme/access.h"
#include "dpdk_app/transport/tcp/listener.h"

static json_t *describe_tenants(void)
{
    json_t *by_name = json_object();
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        const struct tenant *tenant = tenant_by_number(number);
        if (tenant)
            json_object_set_new(
                by_name, tenant->name,
                json_pack("{ss si so sO? sO? sb}", "owner", owner_name(tenant->owner), "number",
                          number, "settings", rpc_describe_tenant_settings(tenant), "members",
                          rpc_tenant_members(tenant), "policy", rpc_tenant_policy(tenant),
                          "policy_is_current", rpc_policy_is_current(tenant)));
    }
    return by_name;
}

static json_t *describe_volume(const struct volume *volume)
{
    json_t *description = json_pack(
        "{sI ss so sb sb sI sI si sb sb ss ss sO?}", "serial", (json_int_t)volume->serial, "owner",
        owner_name(volume->owner), "uuid", uuid_to_json(volume->uuid), "is_open",
        volume->backend != NULL, "is_busy", volume->changing.change || volume->awaits_closing,
        "size_bytes", (json_int_t)volume->bytes, "present_bytes",
        (json_int_t)volume->health.latest.present_bytes, "block_size", 1 << volume->block_shift,
        "read_only", volume->read_only, "writable",
        volume->phase == VOLUME_OPEN && volume->writable, "backend", volume_backend_name(volume),
        "backing", volume->traits.backing, "origin", opening_origin(volume));
    json_object_update_new(description, rpc_describe_health(volume));
    return description;
}

/* Hexadecimal digits, of which bit N stands for tenant number N. */
static json_t *describe_set(const bool set[MAX_TENANTS + 1])
{
    char digits[(MAX_TENANTS + 1) / 4];
    for (size_t i = 0; i < sizeof(digits); i++) {
        const bool *four = &set[4 * (sizeof(digits) - 1 - i)];
        digits[i] = "0123456789abcdef"[four[0] | four[1] << 1 | four[2] << 2 | four[3] << 3];
    }
    return json_stringn(digits, sizeof(digits));
}

/* The tenants that RPC has let in, and the hosts among them that are taken at their word. */
static void describe_rpc_rights(const struct subsystem *subsystem, json_t *description)
{
    bool set[MAX_TENANTS + 1] = {0};
    json_t *unproven = json_array();
    for (unsigned number = 1; number <= MAX_TENANTS; number++)
        set[number] = subsystem->local_overrides[number] == GIVEN;
    if (subsystem->guest && !subsystem->wants_guests)
        set[subsystem->guest->number] = true;
    LIST_EACH (host, &subsystem->hosts, struct host_entry, link) {
        struct listings listings;
        members_find(host->nqn, &listings);
        struct access_terms terms = access_terms(subsystem, &listings, NULL);
        if (host->tenant)
            set[host->tenant->number] = true;
        if (host->kind == HOST_ADDED && terms.tenant && !terms.keys.dhchap && !terms.keys.psk &&
            !(terms.listing && terms.listing->subnet_count))
            json_array_append_new(unproven, json_string(host->nqn));
    }
    json_object_update_new(description, json_pack("{so so}", "rpc_tenants", describe_set(set),
                                                  "hosts_at_word", unproven));
}

static json_t *describe_subsystem(const struct subsystem *subsystem)
{
    json_t *namespaces = json_object(), *attached = json_array();
    EACH_NAMESPACE (entry, subsystem)
        json_object_set_new(namespaces, entry->volume->name,
                            json_pack("{si so so}", "nsid", entry->nsid, "uuid",
                                      uuid_to_json(entry->uuid), "nguid",
                                      uuid_to_json(entry->nguid)));
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        const struct listener *listener = controller->admin->listener;
        if (!controller->admin->io.cancelled)
            json_array_append_new(attached,
                                  json_pack("{ss ss? si}", "host", controller->host_nqn, "tenant",
                                            controller->tenant ? controller->tenant->name : NULL,
                                            "listener", listener ? (int)listener->index : -1));
    }
    json_t *description = json_pack(
        "{ss ss ss so sb sb so so}", "owner", owner_name(subsystem->owner), "model",
        subsystem->model, "serial", subsystem->serial, "tenants", describe_set(subsystem->tenants),
        "guests", subsystem->wants_guests, "admits_anyone", subsystem->guest != NULL, "namespaces",
        namespaces, "attached", attached);
    describe_rpc_rights(subsystem, description);
    return description;
}

/* The agent asks often, so the answer is null while its version is the one that it names. */
static json_t *get_state(json_t *params, struct failure *why)
{
    uint64_t change_count = rpc_change_count() + operations_finished_count() + health_change_count;
    json_int_t known = -1, version = (json_int_t)change_count;
    if (!rpc_unpack(params, why, "{s?I}", "unless_version", &known))
        return NULL;
    if (known == version)
        return json_null();
    static uuid_t run_id;
    if (uuid_is_null(run_id))
        uuid_generate_random(run_id);
    json_t *by_name = json_object(), *by_nqn = json_object(), *places = json_array();
    LIST_EACH (volume, &volumes, struct volume, link)
        json_object_set_new(by_name, volume->name, describe_volume(volume));
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        if (subsystem != discovery_subsystem)
            json_object_set_new(by_nqn, subsystem->nqn, describe_subsystem(subsystem));
    }
    for (unsigned i = 0; i < MAX_LISTENERS; i++) {
        if (listeners[i])
            json_array_append_new(places, json_pack("{si ss so}", "index", i, "owner",
                                                    owner_name(listeners[i]->owner), "settings",
                                                    rpc_describe_listener_settings(listeners[i])));
    }
    return json_pack("{so sI sb sb so so so so so so so so so}", "run_id", uuid_to_json(run_id),
                     "version", version, "started", listeners_started(), "changing",
                     access_is_changing, "tenants", describe_tenants(), "volumes", by_name,
                     "subsystems", by_nqn, "listeners", places, "keys", rpc_describe_keys(false),
                     "unused_keys", rpc_describe_keys(true), "overrides", overrides_describe(),
                     "pending", operations_describe(), "failures",
                     rpc_caller == OWNER_FILE ? operations_take_failures() : json_array());
}

static json_t *get_pending(json_t *params, struct failure *why)
{
    return rpc_unpack(params, why, "{}") ? operations_describe() : NULL;
}

static json_t *set_changing(json_t *params, struct failure *why)
{
    int changing, restores = false;
    if (!rpc_unpack(params, why, "{sb s?b}", "changing", &changing, "restore", &restores))
        return NULL;
    access_is_changing = changing;
    if (restores)
        overrides_restore();
    return json_true();
}

static json_t *start(json_t *params, struct failure *why)
{
    if (!rpc_unpack(params, why, "{}"))
        return NULL;
    listeners_start();
    return json_true();
}

const struct rpc_method rpc_owner_methods[] = {
    {"laneway_get_state", get_state},
    {"laneway_get_pending", get_pending},
    {"laneway_set_changing", set_changing},
    {"laneway_start", start},
    {0},
};
