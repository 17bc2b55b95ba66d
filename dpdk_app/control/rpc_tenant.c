#include <errno.h>
#include <string.h>

#include "dpdk_app/control/caps.h"
#include "dpdk_app/control/overrides.h"
#include "dpdk_app/control/removal.h"
#include "dpdk_app/control/rpc.h"
#include "dpdk_app/control/tables.h"
#include "dpdk_app/nvme/access.h"
#include "dpdk_app/runtime/core.h"

struct settings {
    enum lane lane;
    json_int_t max_io_queues, weight, max_iops, max_bandwidth;
};

struct tenant *rpc_create_tenant(const char *name, enum lane lane, struct failure *why)
{
    struct tenant *tenant = tables_create_tenant(name, lane, why);
    if (tenant)
        tenant->owner = rpc_caller;
    return tenant;
}

struct tenant *rpc_find_tenant(const char *name, struct failure *why)
{
    struct tenant *tenant = tenant_by_name(name);
    if (!tenant)
        failure_set(why, -ENODEV, "there is no tenant \"%s\"", name);
    return tenant;
}

/* Leaves alone what `params` does not name. */
static bool read_settings(json_t *params, const char **name, struct settings *settings,
                          struct failure *why)
{
    const char *lane = lane_names[settings->lane];
    if (!rpc_unpack(params, why, "{ss s?s s?I s?I s?I s?I}", "name", name, "lane", &lane,
                    "max_io_queues", &settings->max_io_queues, "weight", &settings->weight,
                    "max_iops", &settings->max_iops, "max_bandwidth", &settings->max_bandwidth))
        return false;
    if (!**name)
        return FAIL(why, RPC_INVALID_PARAMS, "name is empty");
    if (settings->max_io_queues < 1 || settings->max_io_queues > MAX_IO_QUEUES)
        return FAIL(why, RPC_INVALID_PARAMS, "max_io_queues must be from 1 to %d", MAX_IO_QUEUES);
    if (settings->weight < 1 || settings->weight > MAX_WEIGHT)
        return FAIL(why, RPC_INVALID_PARAMS, "weight must be from 1 to %d", MAX_WEIGHT);
    if (!caps_check_range(settings->max_iops, settings->max_bandwidth, why))
        return false;
    for (settings->lane = 0; settings->lane < LANE_COUNT; settings->lane++) {
        if (strcmp(lane, lane_names[settings->lane]) == 0)
            return true;
    }
    return FAIL(why, RPC_INVALID_PARAMS, "lane must be \"latency\" or \"throughput\"");
}

static void apply(struct tenant *tenant, const struct settings *settings)
{
    tenant->max_io_queues = settings->max_io_queues;
    tenant->standing.weight = settings->weight;
    if (caps_set(&tenant->budget, (struct caps){settings->max_iops, settings->max_bandwidth})) {
        tenant->backlog_warned = false;
        tenant_check_backlog(tenant);
    }
}

static json_t *create_tenant(json_t *params, struct failure *why)
{
    const char *name;
    struct settings settings = {LANE_THROUGHPUT, MAX_IO_QUEUES, .weight = 1};
    if (!read_settings(params, &name, &settings, why))
        return NULL;
    struct tenant *tenant = rpc_create_tenant(name, settings.lane, why);
    if (!tenant)
        return NULL;
    apply(tenant, &settings);
    return json_integer(tenant->number);
}

static json_t *set_tenant(json_t *params, struct failure *why)
{
    const char *name = json_string_value(json_object_get(params, "name"));
    struct tenant *tenant = rpc_find_tenant(name ?: "", why);
    if (!tenant)
        return NULL;
    struct caps caps = budget_caps(&tenant->budget);
    struct settings settings = {tenant->lane, tenant->max_io_queues, tenant->standing.weight,
                                (json_int_t)caps.iops, (json_int_t)caps.bytes_per_s};
    if (!read_settings(params, &name, &settings, why))
        return NULL;
    if (rpc_caller == OWNER_AGENT) /* it takes over `guest`, which RPC may have made */
        tenant->owner = OWNER_AGENT;
    json_t *before = rpc_describe_tenant_settings(tenant), *value;
    const char *key;
    json_object_foreach (params, key, value)
        override_note(tenant->owner, "tenant", name, key, json_incref(json_object_get(before, key)),
                      json_incref(value));
    json_decref(before);
    apply(tenant, &settings);
    if (settings.lane != tenant->lane)
        tables_change(pdu_stage_lane_entry(tenant->number, settings.lane));

    return json_true();
}

static json_t *delete_tenant(json_t *params, struct failure *why)
{
    const char *name;
    struct tenant *tenant;
    if (!rpc_unpack(params, why, "{ss}", "name", &name) || !(tenant = rpc_find_tenant(name, why)))
        return NULL;
    const struct subsystem *subsystem = subsystem_admitting(tenant);
    if (subsystem)
        return RPC_ERROR(why, -EBUSY, "%s still admits tenant \"%s\"", subsystem->nqn, name);
    override_note_removal(tenant->owner, "tenant", name);
    remove_tenant(tenant);
    return json_true();
}

json_t *rpc_describe_tenant_settings(const struct tenant *tenant)
{
    struct caps caps = budget_caps(&tenant->budget);
    return json_pack("{ss ss si si sI sI}", "name", tenant->name, "lane", lane_names[tenant->lane],
                     "max_io_queues", tenant->max_io_queues, "weight", tenant->standing.weight,
                     "max_iops", (json_int_t)caps.iops, "max_bandwidth",
                     (json_int_t)caps.bytes_per_s);
}

const struct rpc_method rpc_tenant_methods[] = {
    {"laneway_tenant_create", create_tenant},
    {"laneway_tenant_set", set_tenant},
    {"laneway_tenant_delete", delete_tenant},
    {0},
};
