/* A tenant's policy for the mediated path. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/control/overrides.h"
#include "dpdk_app/control/removal.h"
#include "dpdk_app/control/rpc.h"
#include "dpdk_app/transport/shm/policy.h"

static uint32_t opcode_bit(const char *name)
{
    static const char *const names[] = {[NVME_IO_FLUSH] = "flush",
                                        [NVME_IO_WRITE] = "write",
                                        [NVME_IO_READ] = "read",
                                        [NVME_IO_WRITE_ZEROES] = "write_zeroes",
                                        [NVME_IO_DATASET_MANAGEMENT] = "discard"};
    for (unsigned opcode = 0; name && opcode < ARRAY_LENGTH(names); opcode++) {
        if (names[opcode] && strcmp(names[opcode], name) == 0)
            return UINT32_C(1) << opcode;
    }
    return 0;
}

static bool read_opcodes(const json_t *names, struct policy_rules *rules, struct failure *why)
{
    rules->opcodes = names ? 0 : UINT32_MAX;
    bool valid = !names || json_is_array(names);
    size_t index;
    const json_t *name;
    json_array_foreach (names, index, name) {
        uint32_t bit = opcode_bit(json_string_value(name));
        rules->opcodes |= bit;
        valid &= bit != 0;
    }
    rules->opcodes |= (rules->opcodes >> NVME_IO_READ & 1) << NVME_IO_COMPARE;
    return valid || FAIL(why, RPC_INVALID_PARAMS,
                         "allow must be a list of read, write, write_zeroes, discard and flush");
}

static bool read_range(json_t *given, struct policy_range *range, struct failure *why)
{
    const char *name;
    json_int_t offset = 0, size = 0;
    if (!rpc_unpack(given, why, "{ss s?I s?I}", "volume", &name, "offset", &offset, "size", &size))
        return false;
    const struct volume *volume = volume_by_name(name);
    if (!volume)
        return FAIL(why, -ENODEV, "there is no volume \"%s\"", name);
    unsigned shift = volume->block_shift;
    if (offset < 0 || size < 0 || (offset | size) % (1 << shift))
        return FAIL(why, RPC_INVALID_PARAMS,
                    "a range of \"%s\" must be whole blocks of %u bytes, from 0 up", name,
                    1U << shift);
    *range = (struct policy_range){volume->number, offset >> shift,
                                   size ? ((uint64_t)offset + size) >> shift : UINT64_MAX};
    return true;
}

static int compare_ranges(const void *first, const void *second)
{
    const struct policy_range *a = first, *b = second;
    if (a->volume != b->volume)
        return a->volume < b->volume ? -1 : 1;
    return (a->first_block > b->first_block) - (a->first_block < b->first_block);
}

static bool read_ranges(const json_t *list, struct policy_rules *rules, struct failure *why)
{
    size_t count = json_array_size(list);
    if ((list && !json_is_array(list)) || count > POLICY_MAX_RANGES)
        return FAIL(why, RPC_INVALID_PARAMS, "ranges must be a list of at most %d",
                    POLICY_MAX_RANGES);
    rules->confined = list != NULL;
    struct policy_range *ranges = rules->ranges;
    for (size_t i = 0; i < count; i++) {
        if (!read_range(json_array_get(list, i), &ranges[i], why))
            return false;
    }
    /* The filter wants a command inside one range, so each takes in those before that touch it. */
    qsort(ranges, count, sizeof(*ranges), compare_ranges);
    for (size_t i = 1; i < count; i++) {
        const struct policy_range *before = &ranges[i - 1];
        if (before->volume == ranges[i].volume && before->end_block >= ranges[i].first_block) {
            ranges[i].first_block = before->first_block;
            ranges[i].end_block = MAX(ranges[i].end_block, before->end_block);
        }
    }
    return true;
}

static bool read_rules(json_t *policy, struct policy_rules *rules, struct failure *why)
{
    json_t *allow = NULL, *ranges = NULL;
    json_int_t max_iops = 0, max_bandwidth = 0;
    if (!rpc_unpack(policy, why, "{s?o s?o s?I s?I}", "allow", &allow, "ranges", &ranges,
                    "max_iops", &max_iops, "max_bandwidth", &max_bandwidth))
        return false;
    if (max_iops < 0 || max_bandwidth < 0)
        return FAIL(why, RPC_INVALID_PARAMS, "a rate must not be negative");
    *rules = (struct policy_rules){.max_iops = max_iops, .max_bytes_per_s = max_bandwidth};
    return read_opcodes(allow, rules, why) && read_ranges(ranges, rules, why);
}

/* By tenant number: the policy as it was given, and the rules that it became. */
static struct {
    json_t *given;
    struct policy_rules rules;
} policies[MAX_TENANTS + 1];

const json_t *rpc_tenant_policy(const struct tenant *tenant)
{
    return policies[tenant->number].given;
}

bool rpc_policy_is_current(const struct tenant *tenant)
{
    struct policy_rules now;
    json_t *given = policies[tenant->number].given;
    return !given ||
           (read_rules(given, &now, &(struct failure){0}) &&
            memcmp(now.ranges, policies[tenant->number].rules.ranges, sizeof(now.ranges)) == 0);
}

void rpc_forget_policy(const struct tenant *tenant)
{
    policy_forget(tenant);
    json_decref(policies[tenant->number].given);
    policies[tenant->number].given = NULL;
}

static json_t *set_policy(json_t *params, struct failure *why)
{
    const char *name;
    json_t *policy = NULL;
    struct policy_rules rules = {0};
    if (!rpc_unpack(params, why, "{ss s?o}", "name", &name, "policy", &policy))
        return NULL;
    struct tenant *tenant = rpc_find_tenant(name, why);
    if (!tenant || (policy && !read_rules(policy, &rules, why)) ||
        (!rpc_is_rehearsal && !policy_set(tenant, policy ? &rules : NULL, why)))
        return NULL;
    tenant->mediated_only = policy != NULL;
    override_note(tenant->owner, "tenant", name, "policy",
                  policies[tenant->number].given ?: json_null(),
                  json_incref(policy ?: json_null()));
    policies[tenant->number].given = json_incref(policy);
    policies[tenant->number].rules = rules;
    review_access(NULL);
    return json_true();
}

json_t *rpc_describe_mediation(const struct tenant *tenant)
{
    const struct policy_state *state = policy_state(tenant);
    if (!state)
        return NULL;
    return json_pack("{sb sI sI sI}", "policy", tenant->mediated_only, "allowed",
                     (json_int_t)state->allowed, "denied", (json_int_t)state->denied, "delayed",
                     (json_int_t)state->delayed);
}

const struct rpc_method rpc_policy_methods[] = {{"laneway_tenant_set_policy", set_policy}, {0}};
