#include "dpdk_app/control/tables.h"

#include "dpdk_app/pipeline/instances.h"
#include "dpdk_app/runtime/core.h"

static unsigned version;

unsigned tables_version(void)
{
    return version;
}

static void apply_on_core(struct core *core, void *change)
{
    (void)table_change_apply(core_pipelines[core->index], change);
}

bool tables_change(struct table_change change)
{
    struct p4_pipeline *master = core_pipelines[0];
    if (!table_change_apply(master, &change))
        return false;
    for (unsigned i = 1; i < core_count; i++)
        core_call(cores[i], apply_on_core, &change);
    version++;
    /* The table has the last word, however it was changed. */
    struct tenant *tenant = tenant_by_number(change.entry.key[0]);
    if (tenant)
        tenant->lane = pdu_stage_tenant_lane(master, tenant->number);
    return true;
}

static void apply_on_ports(struct core *core, void *change)
{
    (void)table_change_apply(port_pipelines[core->index], change);
}

bool tables_change_on_ports(struct table_change change)
{
    if (!table_change_apply(port_pipelines[0], &change))
        return false;
    for (unsigned i = 1; i < core_count; i++)
        core_call(cores[i], apply_on_ports, &change);
    return true;
}

static void set_on_ports(const char *table_name, const char *action_name, struct p4_entry entry)
{
    unsigned table = p4_find_table(table_name);
    entry.action = p4_find_action(table, action_name);
    tables_change_on_ports((struct table_change){.table = table, .entry = entry});
}

void tables_link_ports(unsigned host_port, unsigned target_port)
{
    enum { VERDICT_LATENCY = 2, VERDICT_OTHER = 4 }; /* as in p4/headers.p4 */
    for (unsigned verdict = VERDICT_LATENCY; verdict <= VERDICT_OTHER; verdict++) {
        bool urgent = verdict == VERDICT_LATENCY;
        set_on_ports("steering", "send",
                     (struct p4_entry){{host_port, verdict}, .arguments = {target_port, urgent}});
        set_on_ports("steering", "send",
                     (struct p4_entry){{target_port, verdict}, .arguments = {host_port, urgent}});
    }
    set_on_ports("port_role", "hosts", (struct p4_entry){{host_port}});
    set_on_ports("port_role", "target", (struct p4_entry){{target_port}});
}

struct array_sum {
    unsigned array;
    bool on_ports;
    uint64_t *totals;
};

static void add_cells(struct core *core, void *argument)
{
    const struct array_sum *sum = argument;
    const struct p4_pipeline *pipeline =
        sum->on_ports ? port_pipelines[core->index] : core_pipelines[core->index];
    for (uint32_t i = 0; pipeline && i < p4_program.arrays[sum->array].size; i++)
        sum->totals[i] += pipeline->arrays[sum->array][i];
}

void tables_add_array(unsigned array, bool on_ports, uint64_t *totals)
{
    if (on_ports)
        add_cells(CONTROL_CORE, &(struct array_sum){array, on_ports, totals});
    for (unsigned i = 1; i < core_count; i++)
        core_call(cores[i], add_cells, &(struct array_sum){array, on_ports, totals});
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

/* By the program's convention, an array with a cell for each tenant is indexed by it. */
static void clear_cells(struct p4_pipeline *pipeline, unsigned tenant_number)
{
    for (unsigned array = 0; pipeline && array < p4_program.array_count; array++) {
        if (p4_program.arrays[array].size == MAX_TENANTS + 1)
            pipeline->arrays[array][tenant_number] = 0;
    }
}

static void forget_tenant(struct core *core, void *argument)
{
    const struct tenant *tenant = argument;
    clear_cells(core_pipelines[core->index], tenant->number);
    clear_cells(port_pipelines[core->index], tenant->number);
}

void tables_destroy_tenant(struct tenant *tenant)
{
    struct table_change changes[] = {pdu_stage_lane_entry(tenant->number, tenant->lane),
                                     pdu_stage_coalescing_entry(tenant->number)};
    for (size_t i = 0; i < ARRAY_LENGTH(changes); i++) {
        changes[i].deleting = true;
        tables_change(changes[i]);
    }
    forget_tenant(CONTROL_CORE, tenant);
    for (unsigned i = 1; i < core_count; i++)
        core_call(cores[i], forget_tenant, tenant);
    tenant_destroy(tenant);
}
