#include <errno.h>

#include "dpdk_app/control/spdk/spdk.h"

#define MAX_LIMIT (INT64_C(1) << 20 << 20)

struct addition {
    const struct subsystem *subsystem;
    const struct tenant *tenant;
    const struct volume *volume;
};

static json_t *limits;                /* by volume name: [commands, MiB] in a second */
static bool limited[MAX_TENANTS + 1]; /* by number: a limit is enforced in place of its own caps */

struct caps qos_limit(const struct volume *volume)
{
    const json_t *pair = json_object_get(limits, volume->name);
    return (struct caps){json_integer_value(json_array_get(pair, 0)),
                         json_integer_value(json_array_get(pair, 1)) * MIB};
}

static void put_limit(const struct volume *volume, struct caps caps)
{
    if (caps.iops || caps.bytes_per_s)
        json_object_set_new(
            limits = limits ?: json_object(), volume->name,
            json_pack("[II]", (json_int_t)caps.iops, (json_int_t)(caps.bytes_per_s / MIB)));
    else
        json_object_del(limits, volume->name);
}

static bool is_limited(const struct volume *volume)
{
    return volume && json_object_get(limits, volume->name);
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

bool qos_allows(const struct subsystem *subsystem, const struct tenant *tenant,
                const struct volume *volume, struct failure *why)
{
    const struct volume *taken[MAX_TENANTS];
    unsigned taken_count = 0;
    for (unsigned number = json_object_size(limits) ? MAX_TENANTS : 0; number; number--) {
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

bool qos_check(struct failure *why)
{
    return qos_allows(NULL, NULL, NULL, why);
}

void qos_follow(void)
{
    const char *name;
    json_t *pair;
    void *next;
    json_object_foreach_safe(limits, next, name, pair)
    {
        if (!volume_by_name(name))
            json_object_del(limits, name);
    }
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        struct tenant *tenant = tenant_by_number(number);
        const struct volume *volume = tenant && json_object_size(limits)
                                          ? reach_of(tenant, (struct addition){0}).limited
                                          : NULL;
        if (tenant && (volume || limited[number])) {
            struct caps own = rpc_tenant_caps(tenant), limit = volume ? qos_limit(volume) : own;
            rpc_enforce_caps(tenant, (struct caps){limit.iops ?: own.iops,
                                                   limit.bytes_per_s ?: own.bytes_per_s});
        }
        limited[number] = volume != NULL;
    }
}

void qos_release(struct tenant *tenant)
{
    const struct volume *volume =
        json_object_size(limits) ? reach_of(tenant, (struct addition){0}).limited : NULL;
    if (volume)
        put_limit(volume, (struct caps){0});
}

static json_t *set_limit(json_t *params, struct failure *why)
{
    struct volume *volume =
        rpc_find_volume(json_string_value(json_object_get(params, "name")) ?: "", why);
    if (!volume)
        return NULL;
    const char *name;
    struct caps old = qos_limit(volume);
    json_int_t iops = (json_int_t)old.iops, mib_per_s = (json_int_t)(old.bytes_per_s / MIB);
    if (!rpc_unpack(params, why, "{ss s?I s?I}", "name", &name, "rw_ios_per_sec", &iops,
                    "rw_mbytes_per_sec", &mib_per_s))
        return NULL;
    if (MIN(iops, mib_per_s) < 0 || iops > MAX_LIMIT || mib_per_s > MAX_LIMIT / MIB)
        return RPC_ERROR(why, RPC_INVALID_PARAMS,
                         "a limit is at most 2^40 commands or bytes, or 0");
    if (volume->stacked)
        return RPC_ERROR(why, -EBUSY, "hosts reach it as \"%s\"; limit that",
                         volume->stacked->name);
    put_limit(volume, (struct caps){iops, mib_per_s * MIB});
    if (qos_check(why))
        return json_true();
    put_limit(volume, old);

    return NULL;
}

const struct rpc_method spdk_qos_methods[] = {{"bdev_set_qos_limit", set_limit}, {0}};
