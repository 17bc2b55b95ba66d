/* The calls that would make the present state again, which SPDK's save_config collects. */
#include <string.h>

#include "dpdk_app/control/identifiers.h"
#include "dpdk_app/control/opening.h"
#include "dpdk_app/control/spdk/spdk.h"
#include "dpdk_app/nvme/subsystem.h"

static void add_call(json_t *calls, const char *method, json_t *params)
{
    json_array_append_new(calls, json_pack("{ss so}", "method", method, "params", params));
}

/* It opens the same data, in the same shape, and never makes a file. */
static json_t *volume_call(const struct volume *volume)
{
    json_t *call = json_deep_copy(opening_origin(volume)), *value;
    json_t *params = json_object_get(call, "params");
    json_object_set_new(params, "uuid", uuid_to_json(volume->uuid));
    json_object_del(params, "backing");
    if (!volume->base) {
        json_object_set_new(params, "block_size", json_integer(1 << volume->block_shift));
        json_object_set_new(params, "readonly", json_boolean(volume->read_only));
    }
    if (json_object_get(params, "num_blocks"))
        json_object_set_new(params, "num_blocks",
                            json_integer((json_int_t)(volume->bytes >> volume->block_shift)));
    if (json_object_get(params, "size"))
        json_object_set_new(params, "size", json_integer((json_int_t)volume->bytes));
    const char *key;
    void *next;
    json_object_foreach_safe(params, next, key, value)
    {
        if (json_is_false(value) && (strcmp(key, "write_cache") != 0 || !volume->path))
            json_object_del(params, key);
    }
    if (json_object_get(params, "size") && json_object_get(params, "filename"))
        json_object_update_new(params,
                               json_pack("{sb sb}", "create", false, "thin", volume->traits.thin));
    return call;
}

static json_t *describe_limits(const struct volume *volume)
{
    json_t *params = spdk_describe_limits(volume);
    json_object_set_new(params, "name", json_string(volume->name));
    return params;
}

static void save_volumes(json_t *calls)
{
    LIST_EACH (volume, &volumes, struct volume, link) {
        if (volume->backend)
            json_array_append_new(calls, volume_call(volume));
        else if (!volume->is_tentative)
            add_call(calls, "laneway_bdev_declare",
                     json_pack("{ss si sI so so}", "name", volume->name, "block_size",
                               1 << volume->block_shift, "size", (json_int_t)volume->bytes, "uuid",
                               uuid_to_json(volume->uuid), "reason",
                               json_string("it was unavailable when this file was saved")));
        if (volume->is_capped)
            add_call(calls, "bdev_set_qos_limit", describe_limits(volume));
        uint64_t bytes_per_s = budget_caps(&volume->budgets[CAP_BOTH]).bytes_per_s;
        if (bytes_per_s % MIB) /* which SPDK's call has rounded up */
            add_call(calls, "laneway_bdev_set",
                     json_pack("{ss sI}", "name", volume->name, "max_bandwidth",
                               (json_int_t)bytes_per_s));
    }
}

static void save_tenants_and_ports(json_t *calls)
{
    size_t index;
    json_t *settings;
    json_array_foreach (rpc_port_settings(), index, settings)
        add_call(calls, "laneway_port_create", json_incref(settings));
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        const struct tenant *tenant = tenant_by_number(number);
        if (!tenant || tenant_is_implied(tenant))
            continue;
        add_call(calls, "laneway_tenant_create", rpc_describe_tenant_settings(tenant));
        if (tenant->mediated_only)
            add_call(
                calls, "laneway_tenant_set_policy",
                json_pack("{ss sO}", "name", tenant->name, "policy", rpc_tenant_policy(tenant)));
        if (rpc_tenant_members(tenant))
            add_call(calls, "laneway_tenant_set_members",
                     json_deep_copy(rpc_tenant_members(tenant)));
    }
    for (unsigned i = 0; i < MAX_LISTENERS; i++) {
        if (listeners[i] && (listeners[i]->trusts_names || listeners[i]->tenants))
            add_call(calls, "laneway_listener_set", rpc_describe_listener_settings(listeners[i]));
    }
}

/* Listed hosts are not saved as SPDK's, which would be taken at their word. */
static void save_hosts(json_t *calls, const struct subsystem *subsystem)
{
    static const char *const methods[] = {[HOST_ADDED] = "nvmf_subsystem_add_host",
                                          [HOST_BARRED] = "nvmf_subsystem_remove_host",
                                          [HOST_REKEYED] = "nvmf_subsystem_set_keys"};
    json_t *tenants = json_array();
    EACH_MEMBER (number, &subsystem->tenants)
        json_array_append_new(tenants, json_string(tenant_by_number(number)->name));
    bool has_guests = subsystem->wants_guests && subsystem->guest;
    for (unsigned pass = 0; pass < 2; pass++) {
        /* One that was added may be listed too, so those go first. */
        LIST_EACH (host, &subsystem->hosts, struct host_entry, link) {
            if ((host->kind != HOST_ADDED) == pass)
                add_call(calls, methods[host->kind],
                         rpc_with_keys(json_pack("{ss ss ss*}", "nqn", subsystem->nqn, "host",
                                                 host->nqn, "tenant",
                                                 host->kind == HOST_ADDED && host->names_tenant
                                                     ? host->tenant->name
                                                     : NULL),
                                       &host->keys));
        }
        if (!pass && (json_array_size(tenants) || has_guests))
            add_call(calls, "laneway_subsystem_set",
                     json_pack("{ss sO sb so* so*}", "nqn", subsystem->nqn, "tenants", tenants,
                               "guests", has_guests, "hosts", rpc_keys_of(subsystem->only_hosts),
                               "hidden", subsystem->is_hidden ? json_true() : NULL));
    }
    json_decref(tenants);
}

static void save_listener(json_t *calls, const struct subsystem *subsystem,
                          const struct listener *listener)
{
    add_call(calls, "nvmf_subsystem_add_listener",
             json_pack("{ss so so*}", "nqn", subsystem->nqn, "listen_address",
                       spdk_describe_listener(listener), "secure_channel",
                       access_needs_tls(subsystem, listener) ? json_true() : NULL));
    json_t *states = spdk_describe_ana_states(subsystem, listener->index, true), *each;
    size_t index;
    json_array_foreach (states, index, each)
        add_call(calls, "nvmf_subsystem_listener_set_ana_state",
                 json_pack("{ss so sO sO}", "nqn", subsystem->nqn, "listen_address",
                           spdk_describe_listener(listener), "ana_state",
                           json_object_get(each, "ana_state"), "anagrpid",
                           json_object_get(each, "ana_group")));
    json_decref(states);
}

static void save_subsystem(json_t *calls, const struct subsystem *subsystem)
{
    const char *nqn = subsystem->nqn;
    if (subsystem != discovery_subsystem)
        add_call(calls, "nvmf_create_subsystem", spdk_describe_subsystem_settings(subsystem));
    save_hosts(calls, subsystem);
    EACH_NAMESPACE (entry, subsystem)
        add_call(calls, "nvmf_subsystem_add_ns",
                 json_pack("{ss so}", "nqn", nqn, "namespace", spdk_describe_namespace(entry)));
    for (unsigned i = 0; i < MAX_LISTENERS; i++) {
        if (subsystem_listener(subsystem, i))
            save_listener(calls, subsystem, listeners[i]);
    }
}

static void save_keys(json_t *calls)
{
    LIST_EACH (key, &keyring, struct named_key, link)
        add_call(calls, "keyring_file_add_key",
                 json_pack("{ss ss}", "name", key->name, "path", key->path));
}

static void save_subsystems(json_t *calls)
{
    json_t *choices = rpc_describe_dhchap_choices();
    if (choices)
        add_call(calls, "nvmf_set_config", choices);
    json_t *transports = spdk_describe_transports();
    if (json_array_size(transports))
        add_call(calls, "nvmf_create_transport", json_pack("{ss}", "trtype", "TCP"));
    json_decref(transports);
    LIST_EACH (subsystem, &subsystems, struct subsystem, link)
        save_subsystem(calls, subsystem);
}

/* Each needs those before it. */
static const struct section {
    const char *name;
    void (*save)(json_t *calls);
} sections[] = {{"keyring", save_keys},
                {"bdev", save_volumes},
                {"laneway", save_tenants_and_ports},
                {"nvmf", save_subsystems}};

static json_t *get_sections(json_t *params, struct failure *why)
{
    if (!rpc_unpack(params, why, "{}"))
        return NULL;
    json_t *list = json_array();
    for (size_t i = 0; i < ARRAY_LENGTH(sections); i++)
        json_array_append_new(list, json_pack("{ss s[s*]}", "subsystem", sections[i].name,
                                              "depends_on", i ? sections[i - 1].name : NULL));
    return list;
}

static json_t *get_config(json_t *params, struct failure *why)
{
    const char *name;
    if (!rpc_unpack(params, why, "{ss}", "name", &name))
        return NULL;
    for (size_t i = 0; i < ARRAY_LENGTH(sections); i++) {
        if (strcmp(sections[i].name, name) == 0) {
            json_t *calls = json_array();
            sections[i].save(calls);
            return calls;
        }
    }
    return RPC_ERROR(why, RPC_INVALID_PARAMS, "name must be keyring, bdev, laneway or nvmf");
}

const struct rpc_method spdk_saving_methods[] = {
    {"framework_get_subsystems", get_sections},
    {"framework_get_config", get_config},
    {0},
};
