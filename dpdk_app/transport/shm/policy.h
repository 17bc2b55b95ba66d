/* Tenants' policies, which live in eBPF maps, and the filter that applies one to a session. */
#pragma once

#include "dpdk_app/nvme/subsystem.h"
#include "dpdk_app/transport/shm/policy_maps.h"

/* A session's part. */
struct mediator {
    struct verdicts *verdicts;
    const struct policy_state *state;
};

/* Control core. NULL rules allow everything. A failure changes nothing. */
bool policy_set(const struct tenant *tenant, const struct policy_rules *rules, struct failure *why);
/* NULL for a tenant that has had neither a policy nor a mediated session. */
const struct policy_state *policy_state(const struct tenant *tenant);
void policy_forget(const struct tenant *tenant);
void policies_destroy(void);

/* Control core. Locks a filter onto the target's end of a client's socket. */
bool mediator_open(struct mediator *mediator, const struct tenant *tenant,
                   const struct namespace_entry *namespace, int socket_fd, struct failure *why);
void mediator_close(struct mediator *mediator);

/* The command that is number `taken` of its ring, from 0, or NULL until it has been judged. */
static inline struct verdict *mediator_peek(const struct mediator *mediator, enum lane ring,
                                            uint32_t taken)
{
    struct verdict *verdict = &mediator->verdicts->slots[ring][taken % VERDICT_SLOTS];
    return __atomic_load_n(&verdict->state, __ATOMIC_ACQUIRE) == VERDICT_READY ? verdict : NULL;
}

static inline bool verdict_is_due(const struct mediator *mediator, const struct verdict *verdict,
                                  uint64_t now_ns)
{
    return verdict->not_before_ns <= now_ns ||
           verdict->pace_epoch != __atomic_load_n(&mediator->state->pace_epoch, __ATOMIC_RELAXED);
}

/* Gives its slot back to the filter. Returns its status. */
static inline uint16_t verdict_take(struct verdict *verdict, struct nvme_command *command)
{
    *command = verdict->command;
    uint16_t status = verdict->denied ? NVME_ACCESS_DENIED | NVME_DO_NOT_RETRY : NVME_SUCCESS;
    __atomic_store_n(&verdict->state, VERDICT_EMPTY, __ATOMIC_RELEASE);
    return status;
}
