#include "dpdk_app/control/tables.h"

#include "dpdk_app/core/core.h"

static void apply_on_core(struct core *core, void *change)
{
    (void)table_change_apply(core->pipeline, change);
}

bool tables_change(struct table_change change)
{
    struct p4_pipeline *master = CONTROL_CORE->pipeline;
    if (!table_change_apply(master, &change))
        return false;
    for (unsigned i = 1; i < core_count; i++)
        core_call(cores[i], apply_on_core, &change);
    /* The table has the last word, however it was changed. */
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        struct tenant *tenant = tenant_by_number(number);
        if (tenant)
            tenant->lane = pdu_stage_tenant_lane(master, number);
    }
    return true;
}

struct tenant *tables_create_tenant(const char *name, enum lane lane, struct failure *why)
{
    struct tenant *tenant = tenant_create(name, why);
    if (tenant) {
        /* Both tables have a place for every tenant. */
        tables_change(pdu_stage_lane_entry(tenant->number, lane));
        tables_change(pdu_stage_coalescing_entry(tenant->number));
    }
    return tenant;
}
