/* What the target is doing now: its cores, tenants, controllers and ports. */
#include <unistd.h>

#include "dpdk_app/control/identifiers.h"
#include "dpdk_app/nvme/access.h"
#include "dpdk_app/nvme/controller.h"
#include "dpdk_app/nvme/local_session.h"
#include "dpdk_app/pipeline/instances.h"
#include "dpdk_app/transport/tcp/listener.h"

const char *const io_counter_names[IO_COUNTER_COUNT] = {
    "reads", "read_bytes", "writes", "written_bytes", "other_commands", "errors", "media_errors"};
static const char *const p4_counter_names[] = {"latency_commands",   "throughput_commands",
                                               "forged_tenants",     "lowered_lanes",
                                               "coalesced_commands", "coalesced_responses"};

struct p4_totals {
    uint64_t values[ARRAY_LENGTH(p4_counter_names)][MAX_TENANTS + 1];
};

static void add_p4_counters(struct core *core, void *argument)
{
    struct p4_totals *totals = argument;
    for (size_t i = 0; i < ARRAY_LENGTH(p4_counter_names); i++) {
        int array = p4_find_array(p4_counter_names[i]);
        for (unsigned tenant = 0; array >= 0 && tenant <= MAX_TENANTS; tenant++)
            totals->values[i][tenant] += core_pipelines[core->index]->arrays[array][tenant];
    }
}

static json_t *describe_tenant(const struct tenant *tenant, const struct p4_totals *p4_totals)
{
    uint64_t totals[IO_COUNTER_COUNT] = {0};
    unsigned queue_count = 0;
    uint64_t fault_count = 0, lent_count = 0, copied_count = 0;
    for (unsigned core = 1; core < core_count; core++) {
        fault_count += tenant->on_core[core].region_faults;
        lent_count += tenant->on_core[core].lent_sends[false];
        copied_count += tenant->on_core[core].lent_sends[true];
        io_counters_add(totals, &tenant->on_core[core].counters);
        queue_count += tenant->on_core[core].queue_count;
    }
    struct caps caps = budget_caps(&tenant->budget);
    json_t *description = json_pack(
        "{ss si ss si si so? si sI sI sI sI sI}", "name", tenant->name, "number", tenant->number,
        "lane", lane_names[tenant->lane], "max_io_queues", tenant->max_io_queues, "io_queues",
        queue_count, "mediated", rpc_describe_mediation(tenant), "weight", tenant->standing.weight,
        "max_iops", (json_int_t)caps.iops, "max_bandwidth", (json_int_t)caps.bytes_per_s,
        "region_faults", (json_int_t)fault_count, "zero_copy_sends", (json_int_t)lent_count,
        "zero_copy_sends_copied", (json_int_t)copied_count);
    for (size_t i = 0; i < IO_COUNTER_COUNT; i++)
        json_object_set_new(description, io_counter_names[i], json_integer((json_int_t)totals[i]));
    for (size_t i = 0; i < ARRAY_LENGTH(p4_counter_names); i++)
        json_object_set_new(description, p4_counter_names[i],
                            json_integer((json_int_t)p4_totals->values[i][tenant->number]));
    return description;
}

static json_t *list_tenants(void)
{
    static struct p4_totals p4_totals;
    memset(&p4_totals, 0, sizeof(p4_totals));
    for (unsigned core = 1; core < core_count; core++)
        core_call(cores[core], add_p4_counters, &p4_totals);
    json_t *list = json_array();
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        if (tenant_by_number(number))
            json_array_append_new(list, describe_tenant(tenant_by_number(number), &p4_totals));
    }
    return list;
}

static const char *proof_of(const struct controller *controller)
{
    if (controller_is_discovery(controller))
        return NULL;
    struct listings listings;
    members_find(controller->host_nqn, &listings);
    struct access_terms terms = access_terms(controller->subsystem, &listings, controller->admin);
    return access_proof(&terms, controller->admin);
}

json_t *rpc_describe_controller(const struct controller *controller)
{
    unsigned queue_count = 0;
    LIST_EACH (queue, &controller->io_queues, struct nvme_queue, link)
        queue_count++;
    /* A local client is known by its credentials, and its token is nobody else's business. */
    const struct local_session *session = controller->session;
    return json_pack(
        "{ss si ss so si ss? ss sb ss sb sb ss?}", "nqn", controller->subsystem->nqn, "cntlid",
        controller->cntlid, "hostnqn", session ? "" : controller->host_nqn, "hostid",
        uuid_to_json(session ? (uuid_t){0} : controller->host_id), "num_io_qpairs", queue_count,
        "tenant", controller->tenant ? controller->tenant->name : NULL, "peer",
        session ? session->peer : controller->admin->peer, "extension",
        controller->features.extension, "path", controller->path, "dhchap",
        controller->admin->authentication != NULL, "tls", controller->admin->tls != NULL, "proof",
        controller->admin->listener && !session ? proof_of(controller) : "uid");
}

static json_t *get_status(json_t *params, struct failure *why)
{
    if (!rpc_unpack(params, why, "{}"))
        return NULL;
    json_t *core_list = json_array(), *controllers = json_array();
    for (unsigned i = 1; i < core_count; i++) {
        const unsigned *counts = core_loads[i].queue_counts;
        json_array_append_new(core_list, json_pack("{si si}", "cpu", cores[i]->cpu, "io_queues",
                                                   counts[LANE_LATENCY] + counts[LANE_THROUGHPUT]));
    }
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
            if (!controller->admin->io.cancelled)
                json_array_append_new(controllers, rpc_describe_controller(controller));
        }
    }
    return json_pack("{ss si sb so so so so so? so so so}", "version", LANEWAY_VERSION, "pid",
                     getpid(), "started", listeners_started(), "cores", core_list, "tenants",
                     list_tenants(), "controllers", controllers, "ports", rpc_describe_ports(),
                     "engine", rpc_describe_engine(), "devices", rpc_describe_devices(),
                     "refused_connects", rpc_describe_refusals(), "vhost",
                     rpc_describe_vhost_sockets());
}

const struct rpc_method rpc_status_methods[] = {{"laneway_get_status", get_status}, {0}};
