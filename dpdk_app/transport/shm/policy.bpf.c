/*
 * The mediated path's socket filter. It runs inside a client's send(), perhaps on several CPUs at
 * once, and copies each command of the batch into the session's map with a verdict. It never waits.
 */
#include <linux/bpf.h>
#include <stdbool.h>
#include <stddef.h>

#include <bpf/bpf_helpers.h>

#include "dpdk_app/transport/shm/policy_maps.h"

#define NS_PER_SECOND 1000000000ULL
/* What an idle tenant has saved up. It covers the time that a busy one is not scheduled. */
#define BURST_NS (NS_PER_SECOND / 100)
/* Longer transfers fail in the target, so they need not be priced exactly. */
#define MAX_PRICED_BYTES (1ULL << 20)

#define SINGLE_MAP(name, kind, value_type, flags) \
    struct {                                      \
        __uint(type, kind);                       \
        __uint(map_flags, flags);                 \
        __uint(max_entries, 1);                   \
        __uint(key_size, sizeof(uint32_t));       \
        __uint(value_size, sizeof(value_type));   \
    }(name)SEC(".maps")

SINGLE_MAP(rules, BPF_MAP_TYPE_HASH, struct policy_rules, BPF_F_NO_PREALLOC);
SINGLE_MAP(state, BPF_MAP_TYPE_ARRAY, struct policy_state, BPF_F_MMAPABLE);
SINGLE_MAP(verdicts, BPF_MAP_TYPE_ARRAY, struct verdicts, BPF_F_MMAPABLE);

static __always_inline void *only_value(void *map)
{
    uint32_t key = 0;
    return bpf_map_lookup_elem(map, &key);
}

static __always_inline bool within_ranges(const struct policy_rules *policy, uint64_t volume,
                                          uint64_t first_block, uint64_t block_count)
{
    for (unsigned i = 0; i < POLICY_MAX_RANGES; i++) {
        const struct policy_range *range = &policy->ranges[i];
        if (range->volume == volume && first_block >= range->first_block &&
            first_block < range->end_block && block_count <= range->end_block - first_block)
            return true;
    }
    return false;
}

static __always_inline bool allows(const struct policy_rules *policy,
                                   const struct verdicts *session,
                                   const struct nvme_command *command)
{
    if (command->nsid != session->nsid || command->opcode >= 32 ||
        !(policy->opcodes >> command->opcode & 1))
        return false;
    uint64_t first_block = command->first_block, block_count = (command->cdw12 & 0xffff) + 1;
    if (command->opcode == NVME_IO_DATASET_MANAGEMENT) {
        /* A list in the region could change after we had seen it: one range is in the command. */
        if (command->cdw10 & 0xff)
            return false;
        first_block = (uint64_t)command->cdw15 << 32 | command->cdw14;
        block_count = command->cdw13;
    }
    return !policy->confined || command->opcode == NVME_IO_FLUSH ||
           within_ranges(policy, session->volume, first_block, block_count);
}

/* Takes `amount` from a rate, and returns when the taking may begin. */
static __always_inline uint64_t spend(uint64_t *clock_ns, uint64_t per_second, uint64_t amount,
                                      uint64_t now_ns)
{
    if (!per_second || !amount)
        return 0;
    /* If this loses a race, the winner has brought the clock up to date. */
    uint64_t seen_ns = *(volatile uint64_t *)clock_ns;
    if (seen_ns + BURST_NS < now_ns)
        (void)__sync_val_compare_and_swap(clock_ns, seen_ns, now_ns - BURST_NS);
    return __sync_fetch_and_add(clock_ns, (amount * NS_PER_SECOND + per_second - 1) / per_second);
}

static __always_inline void pace(struct verdict *verdict, const struct policy_rules *policy,
                                 struct policy_state *tenant, unsigned block_shift)
{
    const struct nvme_command *command = &verdict->command;
    uint64_t bytes = 0, now_ns = bpf_ktime_get_ns();
    if (command->opcode == NVME_IO_READ || command->opcode == NVME_IO_WRITE ||
        command->opcode == NVME_IO_COMPARE)
        bytes = ((command->cdw12 & 0xffff) + 1ULL) << (block_shift & 15);
    bytes = bytes < MAX_PRICED_BYTES ? bytes : MAX_PRICED_BYTES;
    uint64_t first_ns = spend(&tenant->command_clock_ns, policy->max_iops, 1, now_ns);
    uint64_t second_ns = spend(&tenant->byte_clock_ns, policy->max_bytes_per_s, bytes, now_ns);
    verdict->not_before_ns = first_ns > second_ns ? first_ns : second_ns;
    if (verdict->not_before_ns > now_ns)
        __sync_fetch_and_add(&tenant->delayed, 1);
}

/* Not static, so that the verifier goes through it once instead of for every command. */
__noinline int judge(struct __sk_buff *batch, uint32_t offset)
{
    struct verdicts *session = only_value(&verdicts);
    struct policy_state *tenant = only_value(&state);
    struct {
        uint32_t sequence, ring; /* CDW2 and CDW3 */
    } place;
    if (!session || !tenant ||
        bpf_skb_load_bytes(batch, offset + offsetof(struct nvme_command, storage_tag), &place,
                           sizeof(place)))
        return 0;
    struct verdict *verdict = &session->slots[place.ring & 1][(place.sequence - 1) % VERDICT_SLOTS];
    if (__sync_val_compare_and_swap(&verdict->state, VERDICT_EMPTY, VERDICT_FILLING) !=
        VERDICT_EMPTY)
        return 0;

    /* The epoch is read first, so a delay from older rules never carries a newer epoch. */
    verdict->pace_epoch = *(volatile uint64_t *)&tenant->pace_epoch;
    verdict->not_before_ns = 0;
    const struct policy_rules *policy = only_value(&rules);
    bool allowed =
        policy && !bpf_skb_load_bytes(batch, offset, &verdict->command, sizeof(verdict->command)) &&
        allows(policy, session, &verdict->command);
    verdict->denied = !allowed;
    if (allowed && (policy->max_iops || policy->max_bytes_per_s))
        pace(verdict, policy, tenant, session->block_shift);
    __sync_fetch_and_add(allowed ? &tenant->allowed : &tenant->denied, 1);
    (void)__sync_lock_test_and_set(&verdict->state, VERDICT_READY);
    return 0;
}

SEC("socket")
int mediate(struct __sk_buff *batch)
{
    const uint32_t step = sizeof(struct nvme_command), length = batch->len;
    for (uint32_t i = 0; i < VERDICT_SLOTS && (i + 1) * step <= length; i++)
        judge(batch, i * step);
    /* Nothing is ever queued on the target's socket: no bytes, and no descriptors. */
    return 0;
}
