/* Counters and connections, as SPDK reports them. A tick is a nanosecond. */
#include <string.h>

#include "dpdk_app/control/identifiers.h"
#include "dpdk_app/control/spdk/spdk.h"
#include "dpdk_app/transport/tcp/connection.h"

static void set_number(json_t *object, const char *pattern, const char *kind, uint64_t value)
{
    char key[64];
    const char *gap = strchr(pattern, '*');
    (void)snprintf(key, sizeof(key), "%.*s%s%s", (int)(gap - pattern), pattern, kind, gap + 1);
    json_object_set_new(object, key, json_integer((json_int_t)value));
}

static void add_times(json_t *stat, const char *kind, const struct volume *volume, unsigned which)
{
    uint64_t count = 0, sum_ns = 0, most_ns = 0, least_ns = UINT64_MAX;
    for (unsigned core = 0; core < core_count && which < TIMED_KINDS; core++) {
        const struct io_times *times = &volume->on_core[core].times.of[which];
        count += times->count;
        sum_ns += times->sum_ns;
        most_ns = MAX(most_ns, times->most_ns);
        least_ns = times->count ? MIN(least_ns, times->least_ns) : least_ns;
    }
    set_number(stat, "num_*_ops", kind, count);
    set_number(stat, "*_latency_ticks", kind, sum_ns);
    set_number(stat, "max_*_latency_ticks", kind, most_ns);
    set_number(stat, "min_*_latency_ticks", kind, count ? least_ns : 0);
}

static json_t *describe_volume(const struct volume *volume)
{
    static const char *const kinds[] = {"read", "write", "unmap", "copy"};
    uint64_t totals[IO_COUNTER_COUNT] = {0}, discarded_bytes = 0;
    for (unsigned core = 0; core < core_count; core++) {
        io_counters_add(totals, &volume->on_core[core].counters);
        discarded_bytes += volume->on_core[core].times.discarded_bytes;
    }
    json_t *errors = json_object();
    if (totals[COUNT_ERRORS])
        json_object_set_new(errors, "failed", json_integer((json_int_t)totals[COUNT_ERRORS]));
    json_t *stat = json_pack("{ss sI sI sI si so}", "name", volume->name, "bytes_read",
                             (json_int_t)totals[COUNT_READ_BYTES], "bytes_written",
                             (json_int_t)totals[COUNT_WRITTEN_BYTES], "bytes_unmapped",
                             (json_int_t)discarded_bytes, "bytes_copied", 0, "io_error", errors);
    for (unsigned which = 0; which < ARRAY_LENGTH(kinds); which++)
        add_times(stat, kinds[which], volume, which);
    return stat;
}

static json_t *get_iostat(json_t *params, struct failure *why)
{
    json_t *names = NULL, *name = NULL;
    if (!rpc_unpack(params, why, "{s?o s?o}", "names", &names, "name", &name))
        return NULL;
    if (names && !json_is_array(names))
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "names must be a list");
    size_t count = name ? 1 : json_array_size(names);
    json_t *stats = json_array();
    for (size_t i = 0; i < count; i++) {
        const struct volume *volume =
            rpc_find_volume(json_string_value(name ?: json_array_get(names, i)) ?: "", why);
        if (!volume) {
            json_decref(stats);
            return NULL;
        }
        json_array_append_new(stats, describe_volume(volume));
    }
    LIST_EACH (volume, &volumes, struct volume, link) {
        if (!count)
            json_array_append_new(stats, describe_volume(volume));
    }
    return json_pack("{sI sI so}", "tick_rate", (json_int_t)NS_PER_SECOND, "ticks",
                     (json_int_t)monotonic_ns(), "bdevs", stats);
}

static json_t *group_name(const struct core *core)
{
    return core->index ? json_sprintf("cpu%d", core->cpu) : json_string("control");
}

static json_t *describe_peer(const struct nvme_queue *queue)
{
    const char *colon = strrchr(queue->peer, ':');
    bool bracketed = *queue->peer == '[';
    return json_pack("{ss ss ss% ss}", "trtype", "TCP", "adrfam", bracketed ? "IPv6" : "IPv4",
                     "traddr", queue->peer + bracketed,
                     colon ? (size_t)(colon - queue->peer) - (size_t)2 * bracketed : 0, "trsvcid",
                     colon ? colon + 1 : "");
}

/* A local client's rings have no address, and are left out. */
static void add_queue(json_t *list, const struct controller *controller,
                      const struct nvme_queue *queue)
{
    if (queue->listener && !queue->io.cancelled)
        json_array_append_new(list,
                              json_pack("{si si ss so ss so so}", "cntlid", controller->cntlid,
                                        "qid", queue->qid, "state", "enabled", "thread",
                                        group_name(queue->io.home), "hostnqn", controller->host_nqn,
                                        "listen_address", spdk_describe_listener(queue->listener),
                                        "peer_address", describe_peer(queue)));
}

static void add_queues(json_t *list, const struct controller *controller)
{
    add_queue(list, controller, controller->admin);
    LIST_EACH (queue, &controller->io_queues, struct nvme_queue, link)
        add_queue(list, controller, queue);
}

static void add_controller(json_t *list, const struct controller *controller)
{
    json_t *description = rpc_describe_controller(controller);
    json_object_set_new(description, "cntrltype",
                        json_string(controller_is_discovery(controller) ? "discovery" : "io"));
    json_array_append_new(list, description);
}

static json_t *list_by_controller(json_t *params, void (*add)(json_t *, const struct controller *),
                                  struct failure *why)
{
    const char *nqn;
    const struct subsystem *subsystem;
    if (!rpc_unpack(params, why, "{ss}", "nqn", &nqn) ||
        !(subsystem = rpc_find_subsystem(nqn, true, why)))
        return NULL;
    json_t *list = json_array();
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (!controller->admin->io.cancelled)
            add(list, controller);
    }
    return list;
}

static json_t *get_controllers(json_t *params, struct failure *why)
{
    return list_by_controller(params, add_controller, why);
}

static json_t *get_qpairs(json_t *params, struct failure *why)
{
    return list_by_controller(params, add_queues, why);
}

static json_t *describe_group(const struct core *core)
{
    unsigned admin_count = 0, unconnected_count = 0;
    for (unsigned number = 0; !core->index && number < MAX_CONNECTIONS; number++) {
        const struct connection *connection = connection_by_number(number);
        if (connection && !connection->queue.io.cancelled) {
            admin_count += connection->queue.controller && !connection->queue.qid;
            unconnected_count += !connection->queue.controller;
        }
    }
    uint64_t totals[IO_COUNTER_COUNT] = {0};
    LIST_EACH (volume, &volumes, struct volume, link)
        io_counters_add(totals, &volume->on_core[core->index].counters);
    const struct core_load *load = &core_loads[core->index];
    uint64_t completed =
        totals[COUNT_READS] + totals[COUNT_WRITES] + totals[COUNT_OTHERS] + totals[COUNT_ERRORS];
    json_int_t placed = (json_int_t)load->placed_count;
    /* SPDK's pending_bdev_io waits for one of its own pools. */
    return json_pack("{so sI sI si si si si sI s[o*]}", "name", group_name(core), "admin_qpairs",
                     core->index ? 0 : placed, "io_qpairs", core->index ? placed : 0,
                     "current_admin_qpairs", admin_count, "current_io_qpairs",
                     load->queue_counts[LANE_LATENCY] + load->queue_counts[LANE_THROUGHPUT],
                     "current_unassociated_qpairs", unconnected_count, "pending_bdev_io", 0,
                     "completed_nvme_io", (json_int_t)completed, "transports",
                     json_pack("{ss}", "trtype", "TCP"));
}

static json_t *get_stats(json_t *params, struct failure *why)
{
    if (!rpc_unpack(params, why, "{}"))
        return NULL;
    json_t *groups = json_array();
    for (unsigned i = 0; i < core_count; i++)
        json_array_append_new(groups, describe_group(cores[i]));
    return json_pack("{sI so}", "tick_rate", (json_int_t)NS_PER_SECOND, "poll_groups", groups);
}

const struct rpc_method spdk_stats_methods[] = {
    {"bdev_get_iostat", get_iostat},
    {"nvmf_subsystem_get_controllers", get_controllers},
    {"nvmf_subsystem_get_qpairs", get_qpairs},
    {"nvmf_get_stats", get_stats},
    {0},
};
