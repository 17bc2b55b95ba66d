#include <errno.h>
#include <string.h>

#include "dpdk_app/control/rpc.h"
#include "dpdk_app/control/tables.h"

struct settings {
    enum lane lane;
    json_int_t max_io_queues;
};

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
    if (!rpc_unpack(params, why, "{ss s?s s?I}", "name", name, "lane", &lane, "max_io_queues",
                    &settings->max_io_queues))
        return false;
    if (!**name)
        return FAIL(why, RPC_INVALID_PARAMS, "name is empty");
    if (settings->max_io_queues < 1 || settings->max_io_queues > MAX_IO_QUEUES)
        return FAIL(why, RPC_INVALID_PARAMS, "max_io_queues must be from 1 to %d", MAX_IO_QUEUES);
    for (settings->lane = 0; settings->lane < LANE_COUNT; settings->lane++) {
        if (strcmp(lane, lane_names[settings->lane]) == 0)
            return true;
    }
    return FAIL(why, RPC_INVALID_PARAMS, "lane must be \"latency\" or \"throughput\"");
}

static json_t *create_tenant(json_t *params, struct failure *why)
{
    const char *name;
    struct settings settings = {LANE_THROUGHPUT, MAX_IO_QUEUES};
    if (!read_settings(params, &name, &settings, why))
        return NULL;
    struct tenant *tenant = tables_create_tenant(name, settings.lane, why);
    if (!tenant)
        return NULL;
    tenant->max_io_queues = settings.max_io_queues;
    return json_integer(tenant->number);
}

static json_t *set_tenant(json_t *params, struct failure *why)
{
    const char *name = json_string_value(json_object_get(params, "name"));
    struct tenant *tenant = rpc_find_tenant(name ?: "", why);
    if (!tenant)
        return NULL;
    struct settings settings = {tenant->lane, tenant->max_io_queues};
    if (!read_settings(params, &name, &settings, why))
        return NULL;
    tenant->max_io_queues = settings.max_io_queues;
    tables_change(pdu_stage_lane_entry(tenant->number, settings.lane));
    return json_true();
}

const struct rpc_method rpc_tenant_methods[] = {
    {"laneway_tenant_create", create_tenant},
    {"laneway_tenant_set", set_tenant},
    {0},
};
