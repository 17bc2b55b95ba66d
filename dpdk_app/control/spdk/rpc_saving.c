/* The calls that would make the present state again, which SPDK's save_config collects. */
#include <string.h>

#include "dpdk_app/control/identifiers.h"
#include "dpdk_app/nvme/subsystem.h"

/* Calls whose parameters the target keeps in no other form, each by the name that it was for. */
static json_t *volume_calls, *policy_calls, *port_calls;

static json_t *call_of(const char *method, json_t *params)
{
    return json_pack("{ss so}", "method", method, "params", params);
}

static json_t *keep(json_t **calls, const char *name, const char *method, const json_t *params)
{
    *calls = *calls ?: json_object();
    json_t *copy = json_deep_copy(params);
    json_object_set_new(*calls, name, call_of(method, copy));
    return copy;
}

void rpc_note_success(const char *method, const json_t *params, const json_t *result)
{
    const char *name = json_string_value(json_object_get(params, "name"));
    const struct volume *volume = json_is_string(result) && strstr(method, "bdev_")
                                      ? volume_by_name(json_string_value(result))
                                      : NULL;
    if (volume) {
        json_t *kept = keep(&volume_calls, volume->name, method, params);
        json_object_update_new(
            kept, json_pack("{ss so}", "name", volume->name, "uuid", uuid_to_json(volume->uuid)));
    } else if (strcmp(method, "laneway_tenant_set_policy") == 0) {
        keep(&policy_calls, name, method, params);
    } else if (strcmp(method, "laneway_port_create") == 0) {
        keep(&port_calls, name, method, params);
    } else if (strstr(method, "bdev_") && strstr(method, "_delete")) {
        const char *key;
        json_t *call;
        void *next;
        json_object_foreach_safe(volume_calls, next, key, call)
        {
            if (!volume_by_name(key))
                json_object_del(volume_calls, key);
        }
    } else if (strcmp(method, "laneway_tenant_delete") == 0) {
        json_object_del(policy_calls, name);
    }
}

const json_t *rpc_volume_origin(const struct volume *volume)
{
    return json_object_get(volume_calls, volume->name);
}

static json_t *volume_call(const struct volume *volume)
{
    json_t *call = json_deep_copy(rpc_volume_origin(volume)), *value;
    json_t *params = json_object_get(call, "params");
    if (json_object_get(params, "num_blocks"))
        json_object_set_new(params, "num_blocks",
                            json_integer((json_int_t)(volume->bytes >> volume->block_shift)));
    if (json_object_get(params, "size"))
        json_object_set_new(params, "size", json_integer((json_int_t)volume->bytes));
    const char *key;
    void *next;
    json_object_foreach_safe(params, next, key, value)
    {
        if (json_is_false(value))
            json_object_del(params, key);
    }
    return call;
}

static void save_volumes(json_t *calls)
{
    LIST_EACH (volume, &volumes, struct volume, link) {
        json_array_append_new(calls, volume_call(volume));
        if (volume->max_iops || volume->max_mib_per_s)
            json_array_append_new(
                calls, call_of("bdev_set_qos_limit",
                               json_pack("{ss sI sI}", "name", volume->name, "rw_ios_per_sec",
                                         (json_int_t)volume->max_iops, "rw_mbytes_per_sec",
                                         (json_int_t)volume->max_mib_per_s)));
    }
}

static void save_tenants_and_ports(json_t *calls)
{
    const char *name;
    json_t *call;
    json_object_foreach (port_calls, name, call)
        json_array_append(calls, call);
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        const struct tenant *tenant = tenant_by_number(number);
        if (!tenant || tenant->implied)
            continue;
        json_array_append_new(
            calls, call_of("laneway_tenant_create", rpc_describe_tenant_settings(tenant)));
        if (tenant->mediated_only)
            json_array_append(calls, json_object_get(policy_calls, tenant->name));
    }
}

static void save_subsystem(json_t *calls, const struct subsystem *subsystem)
{
    const char *nqn = subsystem->nqn;
    if (subsystem != discovery_subsystem)
        json_array_append_new(
            calls, call_of("nvmf_create_subsystem", rpc_describe_subsystem_settings(subsystem)));
    LIST_EACH (host, &subsystem->hosts, struct allowed_host, link) {
        const struct tenant *tenant = host->tenant;
        json_t *params = json_pack("{ss ss ss*}", "nqn", nqn, "host", host->nqn, "tenant",
                                   tenant->implied ? NULL : tenant->name);
        json_array_append_new(
            calls, call_of("nvmf_subsystem_add_host", rpc_with_keys(params, &host->keys)));
    }
    EACH_NAMESPACE (entry, subsystem)
        json_array_append_new(
            calls, call_of("nvmf_subsystem_add_ns", json_pack("{ss so}", "nqn", nqn, "namespace",
                                                              rpc_describe_namespace(entry))));
    for (unsigned i = 0; i < MAX_PORTS; i++) {
        if (subsystem->ports[i])
            json_array_append_new(
                calls,
                call_of("nvmf_subsystem_add_listener",
                        json_pack("{ss so so*}", "nqn", nqn, "listen_address",
                                  rpc_describe_listener(subsystem->ports[i]), "secure_channel",
                                  subsystem->tls_only[i] ? json_true() : NULL)));
    }
}

static void save_keys(json_t *calls)
{
    LIST_EACH (key, &keyring, struct named_key, link)
        json_array_append_new(calls,
                              call_of("keyring_file_add_key",
                                      json_pack("{ss ss}", "name", key->name, "path", key->path)));
}

static void save_subsystems(json_t *calls)
{
    json_t *choices = rpc_describe_dhchap_choices();
    if (choices)
        json_array_append_new(calls, call_of("nvmf_set_config", choices));
    json_t *transports = rpc_describe_transports();
    if (json_array_size(transports))
        json_array_append_new(calls,
                              call_of("nvmf_create_transport", json_pack("{ss}", "trtype", "TCP")));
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

const struct rpc_method rpc_saving_methods[] = {
    {"framework_get_subsystems", get_sections},
    {"framework_get_config", get_config},
    {0},
};
