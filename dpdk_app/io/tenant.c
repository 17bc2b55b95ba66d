#include "dpdk_app/io/tenant.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "dpdk_app/runtime/log.h"

const char *const lane_names[LANE_COUNT] = {"latency", "throughput"};

static struct tenant *tenants[MAX_TENANTS + 1];
static struct name_index by_name;

struct tenant *tenant_by_number(unsigned number)
{
    struct tenant *tenant = number <= MAX_TENANTS ? tenants[number] : NULL;
    return tenant && !tenant->removed ? tenant : NULL;
}

unsigned tenants_count(void)
{
    unsigned count = 0;
    for (unsigned number = 1; number <= MAX_TENANTS; number++)
        count += tenants[number] != NULL;
    return count;
}

struct tenant *tenant_by_name(const char *name)
{
    return NAME_INDEX_FIND(&by_name, name, struct tenant, indexed);
}

struct tenant *tenant_create(const char *name, struct failure *why)
{
    if (tenant_by_name(name)) {
        failure_set(why, -EEXIST, "tenant \"%s\" already exists", name);
        return NULL;
    }
    unsigned number = 1;
    while (number <= MAX_TENANTS && tenants[number])
        number++;
    if (number > MAX_TENANTS) {
        failure_set(why, -ENOSPC, "a target has at most %d tenants", MAX_TENANTS);
        return NULL;
    }
    struct tenant *tenant = memory_reserve(sizeof(*tenant));
    if (!tenant || !(tenant->name = strdup(name)) ||
        !name_index_add(&by_name, &tenant->indexed, tenant->name)) {
        free(tenant ? tenant->name : NULL);
        memory_release(tenant, sizeof(*tenant));
        failure_set(why, -ENOMEM, "no memory for tenant \"%s\"", name);
        return NULL;
    }
    tenant->number = number;
    tenant->lane = LANE_THROUGHPUT;
    tenant->max_io_queues = MAX_IO_QUEUES;
    tenant->standing.weight = 1;
    return tenants[number] = tenant;
}

void tenant_withdraw(struct tenant *tenant)
{
    tenant->removed = true;
    name_index_remove(&by_name, &tenant->indexed);
}

void tenant_destroy(struct tenant *tenant)
{
    tenant_withdraw(tenant);
    tenants[tenant->number] = NULL;
    free(tenant->name);
    memory_release(tenant, sizeof(*tenant));
}

void tenants_destroy(void)
{
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        if (tenants[number])
            tenant_destroy(tenants[number]);
    }
}

unsigned tenant_queue_limit(const struct tenant *tenant, double volume_drain_s)
{
    double drain_s = MAX(caps_queue_drain_s(budget_caps(&tenant->budget)), volume_drain_s);
    if (drain_s * tenant->max_io_queues <= MAX_BACKLOG_S)
        return tenant->max_io_queues;
    return MIN(tenant->max_io_queues, MAX((unsigned)(MAX_BACKLOG_S / drain_s), LANE_COUNT));
}

void tenant_check_backlog(struct tenant *tenant)
{
    if (tenant->backlog_warned || !budget_is_capped(&tenant->budget))
        return;
    unsigned queue_count = 0;
    for (unsigned i = 0; i < MAX_CORES; i++)
        queue_count += tenant->on_core[i].queue_count;
    double backlog_s = caps_queue_drain_s(budget_caps(&tenant->budget)) *
                       MAX(queue_count, tenant_queue_limit(tenant, 0));
    tenant->backlog_warned = backlog_s > MAX_BACKLOG_S;
    if (tenant->backlog_warned)
        log_line("tenant \"%s\" can queue %.0f s of work at its cap, and Linux gives up after 30; "
                 "give its hosts a lower --queue-size",
                 tenant->name, backlog_s);
}
