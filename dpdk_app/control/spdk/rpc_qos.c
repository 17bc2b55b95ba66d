#include "dpdk_app/control/caps.h"
#include "dpdk_app/control/spdk/spdk.h"

#define MAX_MIB_PER_S (INT64_C(1) << 20)

static json_int_t mib_per_s_of(const struct volume *volume, enum cap_kind kind)
{
    return (json_int_t)howmany(budget_caps(&volume->budgets[kind]).bytes_per_s, MIB);
}

json_t *spdk_describe_limits(const struct volume *volume)
{
    return json_pack(
        "{sI sI sI sI}", "rw_ios_per_sec", (json_int_t)budget_caps(&volume->budgets[CAP_BOTH]).iops,
        "rw_mbytes_per_sec", mib_per_s_of(volume, CAP_BOTH), "r_mbytes_per_sec",
        mib_per_s_of(volume, CAP_READS), "w_mbytes_per_sec", mib_per_s_of(volume, CAP_WRITES));
}

static json_t *set_limit(json_t *params, struct failure *why)
{
    const char *name;
    struct volume *volume;
    json_int_t iops = CAP_UNCHANGED,
               rates[CAP_KINDS] = {CAP_UNCHANGED, CAP_UNCHANGED, CAP_UNCHANGED};
    if (!rpc_unpack(params, why, "{ss s?I s?I s?I s?I}", "name", &name, "rw_ios_per_sec", &iops,
                    "rw_mbytes_per_sec", &rates[CAP_BOTH], "r_mbytes_per_sec", &rates[CAP_READS],
                    "w_mbytes_per_sec", &rates[CAP_WRITES]) ||
        !(volume = rpc_find_volume(name, why)))
        return NULL;
    for (unsigned kind = 0; kind < CAP_KINDS; kind++) {
        if (rates[kind] == CAP_UNCHANGED)
            continue;
        if (rates[kind] < 0 || rates[kind] > MAX_MIB_PER_S)
            return RPC_ERROR(why, RPC_INVALID_PARAMS,
                             "a limit is at most 2^40 commands or bytes, or 0");
        rates[kind] *= MIB;
    }
    if (!caps_change_on_volume(volume, iops, rates[CAP_BOTH], why))
        return NULL;
    for (enum cap_kind kind = CAP_READS; kind < CAP_BOTH; kind++) {
        if (rates[kind] != CAP_UNCHANGED)
            caps_set_on_volume(volume, kind, (struct caps){.bytes_per_s = rates[kind]});
    }
    return json_true();
}

const struct rpc_method spdk_qos_methods[] = {{"bdev_set_qos_limit", set_limit}, {0}};
