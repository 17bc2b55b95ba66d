#include <errno.h>

#include "dpdk_app/control/spdk/qos.h"
#include "dpdk_app/control/rpc.h"

#define MAX_LIMIT (INT64_C(1) << 20 << 20)

struct addition {
    const struct subsystem *subsystem;
    const struct tenant *tenant;
    const struct volume *volume;
};

static bool is_limited(const struct volume *volume)
{
    return volume && (volume->max_iops || volume->max_mib_per_s);
}

/* What a tenant would reach, after an addition. */
struct reach {
    unsigned volume_count;
    const struct volume *limited;
};

static void reach_volume(struct reach *reach, const struct volume *volume)
{
    reach->volume_count += volume != NULL;
    reach->limited = is_limited(volume) ? volume : reach->limited;
}

static struct reach reach_of(const struct tenant *tenant, struct addition added)
{
    struct reach reach = {0};
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        bool changed = subsystem == added.subsystem;
        if (!subsystem_has_tenant(subsystem, tenant) && !(changed && tenant == added.tenant))
            continue;
        EACH_NAMESPACE (entry, subsystem)
            reach_volume(&reach, entry->volume);
        reach_volume(&reach, changed ? added.volume : NULL);
    }
    return reach;
}

static bool any_limit(void)
{
    LIST_EACH (volume, &volumes, struct volume, link) {
        if (is_limited(volume))
            return true;
    }
    return false;
}

bool qos_allows(const struct subsystem *subsystem, const struct tenant *tenant,
                const struct volume *volume, struct failure *why)
{
    const struct volume *taken[MAX_TENANTS];
    unsigned taken_count = 0;
    for (unsigned number = any_limit() ? MAX_TENANTS : 0; number; number--) {
        const struct tenant *each = tenant_by_number(number);
        struct reach reach =
            each ? reach_of(each, (struct addition){subsystem, tenant, volume}) : (struct reach){0};
        if (!reach.limited)
            continue;
        bool shared = false;
        for (unsigned i = 0; i < taken_count; i++)
            shared |= taken[i] == reach.limited;
        taken[taken_count++] = reach.limited;
        if (shared || reach.volume_count > 1)
            return FAIL(why, RPC_INVALID_PARAMS,
                        "bdev_set_qos_limit cannot cap volume \"%s\", as %s; laneway caps tenants, "
                        "so use laneway_tenant_set with max_iops or max_bandwidth",
                        reach.limited->name,
                        shared ? "it would have several tenants"
                               : "its tenant would use another volume too");
    }
    return true;
}

void qos_follow(void)
{
    bool any = any_limit();
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        struct tenant *tenant = tenant_by_number(number);
        const struct volume *volume =
            tenant && any ? reach_of(tenant, (struct addition){0}).limited : NULL;
        if (!tenant || !(volume || tenant->capped_by_volume))
            continue;
        struct caps caps =
            tenant->capped_by_volume ? tenant->own_caps : budget_caps(&tenant->budget);
        tenant->own_caps = caps;
        tenant->capped_by_volume = volume != NULL;
        if (volume)
            caps = (struct caps){volume->max_iops ?: caps.iops, volume->max_mib_per_s
                                                                    ? volume->max_mib_per_s * MIB
                                                                    : caps.bytes_per_s};
        rpc_set_tenant_caps(tenant, caps);
    }
}

void qos_release(struct tenant *tenant)
{
    struct volume *volume = (struct volume *)reach_of(tenant, (struct addition){0}).limited;
    if (volume)
        volume->max_iops = volume->max_mib_per_s = 0;
    tenant->capped_by_volume = false;
}

static json_t *set_limit(json_t *params, struct failure *why)
{
    struct volume *volume =
        rpc_find_volume(json_string_value(json_object_get(params, "name")) ?: "", why);
    if (!volume)
        return NULL;
    const char *name;
    uint64_t old_iops = volume->max_iops, old_mib_per_s = volume->max_mib_per_s;
    json_int_t iops = (json_int_t)old_iops, mib_per_s = (json_int_t)old_mib_per_s;
    if (!rpc_unpack(params, why, "{ss s?I s?I}", "name", &name, "rw_ios_per_sec", &iops,
                    "rw_mbytes_per_sec", &mib_per_s))
        return NULL;
    if (MIN(iops, mib_per_s) < 0 || iops > MAX_LIMIT || mib_per_s > MAX_LIMIT / MIB)
        return RPC_ERROR(why, RPC_INVALID_PARAMS,
                         "a limit is at most 2^40 commands or bytes, or 0");
    LIST_EACH (other, &volumes, struct volume, link) {
        if (other->base == volume)
            return RPC_ERROR(why, -EBUSY, "hosts reach it as \"%s\"; limit that", other->name);
    }
    volume->max_iops = iops;
    volume->max_mib_per_s = mib_per_s;
    if (qos_allows(NULL, NULL, NULL, why))
        return json_true();
    volume->max_iops = old_iops;
    volume->max_mib_per_s = old_mib_per_s;
    return NULL;
}

const struct rpc_method rpc_qos_methods[] = {{"bdev_set_qos_limit", set_limit}, {0}};
