#include "dpdk_app/control/caps.h"

#include "dpdk_app/control/overrides.h"

#define MAX_RATE (INT64_C(1) << 40)

bool caps_check_range(json_int_t iops, json_int_t bytes_per_s, struct failure *why)
{
    return (MIN(iops, bytes_per_s) >= 0 && MAX(iops, bytes_per_s) <= MAX_RATE) ||
           FAIL(why, RPC_INVALID_PARAMS,
                "max_iops and max_bandwidth must be from 1 to 2^40, or 0 for no cap");
}

static void reserve_again(struct core *core, void *budget)
{
    dispatcher_reserve_again(dispatchers[core->index], budget);
}

bool caps_set(struct budget *budget, struct caps caps)
{
    struct caps old = budget_caps(budget);
    if (caps.iops == old.iops && caps.bytes_per_s == old.bytes_per_s)
        return false;
    budget_set(budget, caps, monotonic_ns());
    for (unsigned i = 1; i < core_count; i++)
        core_call(cores[i], reserve_again, budget);
    return true;
}

static bool has_caps(const struct volume *volume)
{
    bool any = false;
    for (unsigned kind = 0; volume && kind < CAP_KINDS; kind++)
        any |= budget_is_capped(&volume->budgets[kind]);
    return any;
}

void caps_set_on_volume(struct volume *volume, enum cap_kind kind, struct caps caps)
{
    caps_set(&volume->budgets[kind], caps);
    for (; volume; volume = volume->stacked)
        volume->is_capped = has_caps(volume) || has_caps(volume->base);
}

bool caps_change_on_volume(struct volume *volume, json_int_t iops, json_int_t bytes_per_s,
                           struct failure *why)
{
    static const char *const keys[] = {"max_iops", "max_bandwidth"};
    struct caps old = budget_caps(&volume->budgets[CAP_BOTH]);
    json_int_t given[] = {iops, bytes_per_s},
               caps[] = {(json_int_t)old.iops, (json_int_t)old.bytes_per_s};
    if (!caps_check_range(iops == CAP_UNCHANGED ? 0 : iops,
                          bytes_per_s == CAP_UNCHANGED ? 0 : bytes_per_s, why))
        return false;
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
        if (given[i] == CAP_UNCHANGED)
            continue;
        override_note(volume->owner, "volume", volume->name, keys[i], json_integer(caps[i]),
                      json_integer(given[i]));
        caps[i] = given[i];
    }
    caps_set_on_volume(volume, CAP_BOTH, (struct caps){caps[0], caps[1]});
    return true;
}
