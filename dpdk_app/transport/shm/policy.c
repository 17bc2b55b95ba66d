#include "dpdk_app/transport/shm/policy.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/region.h"

static_assert((int)VERDICT_SLOTS == (int)RING_ENTRIES, "a verdict for each unfinished command");

alignas(8) static const uint8_t filter_object[] = {
#include "policy_filter.inc"
};

static struct policy {
    struct policy_state *state; /* NULL until the maps are made */
    int rules_fd, state_fd;
    struct policy_rules rules;
} policies[MAX_TENANTS + 1];

static const struct policy_rules allow_all = {.opcodes = UINT32_MAX};

static bool kernel_refused(struct failure *why, const char *what)
{
    return FAIL(why, -errno, "the kernel refused the policy's %s: %s%s", what, strerror(errno),
                errno == EPERM ? "; the target needs CAP_BPF" : "");
}

static void *map_value(int map_fd, size_t bytes)
{
    void *value = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, map_fd, 0);
    return value == MAP_FAILED ? NULL : value;
}

static bool store_rules(struct policy *policy, const struct policy_rules *rules)
{
    if (bpf_map_update_elem(policy->rules_fd, &(uint32_t){0}, rules, BPF_ANY) != 0)
        return false;
    policy->rules = *rules;
    return true;
}

static void close_maps(struct policy *policy)
{
    memory_release(policy->state, sizeof(*policy->state));
    policy->state = NULL;
    if (policy->rules_fd >= 0)
        close(policy->rules_fd);
    if (policy->state_fd >= 0)
        close(policy->state_fd);
}

static struct policy *policy_of(const struct tenant *tenant, struct failure *why)
{
    struct policy *policy = &policies[tenant->number];
    if (policy->state)
        return policy;
    struct bpf_map_create_opts replaced = {sizeof(replaced), .map_flags = BPF_F_NO_PREALLOC},
                               mapped = {sizeof(mapped), .map_flags = BPF_F_MMAPABLE};
    policy->rules_fd = bpf_map_create(BPF_MAP_TYPE_HASH, "rules", sizeof(uint32_t),
                                      sizeof(struct policy_rules), 1, &replaced);
    policy->state_fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, "state", sizeof(uint32_t),
                                      sizeof(struct policy_state), 1, &mapped);
    if (policy->rules_fd >= 0 && policy->state_fd >= 0 && store_rules(policy, &allow_all) &&
        (policy->state = map_value(policy->state_fd, sizeof(*policy->state))))
        return policy;
    kernel_refused(why, "maps");
    close_maps(policy);
    return NULL;
}

static bool is_looser(uint64_t rate, uint64_t old_rate)
{
    return old_rate && (!rate || rate > old_rate);
}

bool policy_set(const struct tenant *tenant, const struct policy_rules *rules, struct failure *why)
{
    if (!rules && !policy_state(tenant))
        return true;
    rules = rules ?: &allow_all;
    struct policy *policy = policy_of(tenant, why);
    if (!policy)
        return false;
    bool looser = is_looser(rules->max_iops, policy->rules.max_iops) ||
                  is_looser(rules->max_bytes_per_s, policy->rules.max_bytes_per_s);
    if (!store_rules(policy, rules))
        return kernel_refused(why, "rules");
    if (looser) {
        __atomic_store_n(&policy->state->command_clock_ns, 0, __ATOMIC_SEQ_CST);
        __atomic_store_n(&policy->state->byte_clock_ns, 0, __ATOMIC_SEQ_CST);
        __atomic_add_fetch(&policy->state->pace_epoch, 1, __ATOMIC_SEQ_CST);
    }
    return true;
}

const struct policy_state *policy_state(const struct tenant *tenant)
{
    return policies[tenant->number].state;
}

void policy_forget(const struct tenant *tenant)
{
    if (policy_state(tenant))
        close_maps(&policies[tenant->number]);
}

void policies_destroy(void)
{
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        if (policies[number].state)
            close_maps(&policies[number]);
    }
}

static bool load_filter(struct bpf_object *object, const struct policy *policy)
{
    return object &&
           !bpf_map__reuse_fd(bpf_object__find_map_by_name(object, "rules"), policy->rules_fd) &&
           !bpf_map__reuse_fd(bpf_object__find_map_by_name(object, "state"), policy->state_fd) &&
           !bpf_object__load(object);
}

static bool lock_filter(const struct bpf_object *object, int socket_fd)
{
    int program_fd = bpf_program__fd(bpf_object__find_program_by_name(object, "mediate"));
    return setsockopt(socket_fd, SOL_SOCKET, SO_ATTACH_BPF, &program_fd, sizeof(int)) == 0 &&
           setsockopt(socket_fd, SOL_SOCKET, SO_LOCK_FILTER, &(int){1}, sizeof(int)) == 0;
}

bool mediator_open(struct mediator *mediator, const struct tenant *tenant,
                   const struct namespace_entry *namespace, int socket_fd, struct failure *why)
{
    /* A stream socket takes a filter, and never runs it. */
    int type = 0;
    if (getsockopt(socket_fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) != 0 ||
        type != SOCK_SEQPACKET || !namespace)
        return FAIL(why, -EINVAL, "the mediated path needs a SEQPACKET socket, and an nsid");
    const struct policy *policy = policy_of(tenant, why);
    if (!policy)
        return false;
    /* Each session has a program of its own, because a program names its maps. */
    struct bpf_object *object = bpf_object__open_mem(filter_object, sizeof(filter_object), NULL);
    if (load_filter(object, policy) && lock_filter(object, socket_fd))
        mediator->verdicts =
            map_value(bpf_object__find_map_fd_by_name(object, "verdicts"), sizeof(struct verdicts));
    if (mediator->verdicts) {
        mediator->state = policy->state;
        mediator->verdicts->volume = namespace->volume->number;
        mediator->verdicts->block_shift = namespace->volume->block_shift;
        mediator->verdicts->nsid = namespace->nsid;
    } else {
        kernel_refused(why, "filter");
    }
    bpf_object__close(object);
    return mediator->verdicts != NULL;
}

void mediator_close(struct mediator *mediator)
{
    memory_release(mediator->verdicts, sizeof(*mediator->verdicts));
}
