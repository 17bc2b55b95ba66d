/* Where time goes, by tenant, lane and volume; and who was refused. No data core is disturbed. */
#include "dpdk_app/control/rpc.h"
#include "dpdk_app/nvme/refusals.h"
#include "dpdk_app/runtime/core.h"

struct latency_totals {
    uint64_t sum_ns, counts[LATENCY_BUCKETS];
};

static void add_latency(struct latency_totals *totals, const struct latency_histogram *histogram)
{
    totals->sum_ns += histogram->sum_ns;
    for (unsigned bucket = 0; bucket < LATENCY_BUCKETS; bucket++)
        totals->counts[bucket] += histogram->counts[bucket];
}

static json_t *describe_latency(const struct latency_totals *totals)
{
    unsigned used = LATENCY_BUCKETS;
    while (used && !totals->counts[used - 1])
        used--;
    json_t *counts = json_array();
    for (unsigned bucket = 0; bucket < used; bucket++)
        json_array_append_new(counts, json_integer((json_int_t)totals->counts[bucket]));
    return json_pack("{sI so}", "sum_ns", (json_int_t)totals->sum_ns, "counts", counts);
}

/* NULL if the tenant has never had a turn in that lane. */
static json_t *describe_lane(const struct tenant *tenant, enum lane lane)
{
    struct latency_totals latency = {0};
    uint64_t throttled_ns = 0, device_ns = 0, any = 0;
    for (unsigned core = 1; core < core_count; core++) {
        const struct lane_times *times = &tenant->on_core[core].times[lane];
        add_latency(&latency, &times->latency);
        throttled_ns += times->throttled_ns;
        device_ns += times->device_ns;
        any |= times->served_ns | times->waited_ns;
    }
    for (unsigned bucket = 0; bucket < LATENCY_BUCKETS; bucket++)
        any |= latency.counts[bucket];
    if (!any)
        return NULL;
    json_t *served = json_array(), *waited = json_array();
    for (unsigned core = 1; core < core_count; core++) {
        const struct lane_times *times = &tenant->on_core[core].times[lane];
        json_array_append_new(served, json_integer((json_int_t)times->served_ns));
        json_array_append_new(waited, json_integer((json_int_t)times->waited_ns));
    }
    return json_pack("{so sI sI so so}", "latency", describe_latency(&latency), "throttled_ns",
                     (json_int_t)throttled_ns, "device_ns", (json_int_t)device_ns, "served_ns",
                     served, "waited_ns", waited);
}

static json_t *describe_tenants(void)
{
    json_t *by_name = json_object();
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        const struct tenant *tenant = tenant_by_number(number);
        if (tenant)
            json_object_set_new(by_name, tenant->name,
                                json_pack("{so* so*}", lane_names[LANE_LATENCY],
                                          describe_lane(tenant, LANE_LATENCY),
                                          lane_names[LANE_THROUGHPUT],
                                          describe_lane(tenant, LANE_THROUGHPUT)));
    }
    return by_name;
}

static json_t *describe_volume(const struct volume *volume)
{
    struct latency_totals latency = {0};
    uint64_t totals[IO_COUNTER_COUNT] = {0};
    for (unsigned core = 1; core < core_count; core++) {
        add_latency(&latency, &volume->on_core[core].latency);
        io_counters_add(totals, &volume->on_core[core].counters);
    }
    json_t *description =
        json_pack("{ss ss? sI so}", "backend", volume_backend_name(volume), "device",
                  volume->device ? volume->device->name : NULL, "size_bytes",
                  (json_int_t)volume->bytes, "latency", describe_latency(&latency));
    json_object_update_new(description, rpc_describe_health(volume));
    for (size_t i = 0; i < IO_COUNTER_COUNT; i++)
        json_object_set_new(description, io_counter_names[i], json_integer((json_int_t)totals[i]));
    return description;
}

static json_t *get_metrics(json_t *params, struct failure *why)
{
    if (!rpc_unpack(params, why, "{}"))
        return NULL;
    json_t *bounds = json_array(), *by_volume = json_object(), *by_cause = json_object();
    for (unsigned bucket = 0; bucket < LATENCY_BUCKETS - 1; bucket++)
        json_array_append_new(bounds, json_integer((json_int_t)1 << bucket));
    LIST_EACH (volume, &volumes, struct volume, link)
        json_object_set_new(by_volume, volume->name, describe_volume(volume));
    for (unsigned cause = NOT_REFUSED + 1; cause < REFUSAL_CAUSE_COUNT; cause++)
        json_object_set_new(by_cause, refusal_texts[cause].name,
                            json_integer((json_int_t)refusals.totals[cause]));
    json_t *turns = json_array();
    for (unsigned core = 1; core < core_count; core++)
        json_array_append_new(turns, json_integer((json_int_t)core_longest_turn_ns(cores[core])));
    return json_pack("{sI so so so so so}", "now_ns", (json_int_t)monotonic_ns(),
                     "longest_turns_ns", turns, "bucket_bounds_us", bounds, "tenants",
                     describe_tenants(), "volumes", by_volume, "refused_connects", by_cause);
}

json_t *rpc_describe_refusals(void)
{
    json_t *list = json_array();
    for (unsigned i = 0; i < refusals.recent_count; i++) {
        const struct refusal *refusal = &refusals.recent[i];
        const struct refusal_subject *subject = &refusal->subject;
        const struct refusal_text *text = &refusal_texts[subject->cause];
        uint64_t age_s = (monotonic_ns() - refusal->latest_ns) / NS_PER_SECOND;
        json_array_append_new(list, json_pack("{ss ss ss si sI sI ss ss ss}", "hostnqn",
                                              subject->host_nqn, "address", subject->address, "nqn",
                                              subject->subsystem_nqn, "nvme_status",
                                              refusal->status, "count", (json_int_t)refusal->count,
                                              "age_s", (json_int_t)age_s, "cause", text->name,
                                              "reason", text->reason, "remedy", text->remedy));
    }
    return list;
}

const struct rpc_method rpc_metrics_methods[] = {{"laneway_get_metrics", get_metrics}, {0}};
