/* The Connects that were refused most recently. Only the control core uses them. */
#pragma once

#include "dpdk_app/nvme/controller.h"

enum { MAX_REFUSALS = 32 };

enum refusal_cause {
    NOT_REFUSED,
    REFUSED_UNKNOWN_SUBSYSTEM,
    REFUSED_WRONG_LISTENER,
    REFUSED_UNLISTED_HOST,
    REFUSED_BY_POLICY,
    REFUSED_TOKEN,
    REFUSED_INVALID_NQN,
    REFUSED_QUEUE_SIZE,
    REFUSED_QUEUE_COUNT,
    REFUSED_UNKNOWN_CONTROLLER,
    REFUSED_OUT_OF_ORDER,
    REFUSED_BUSY,
    REFUSED_OTHERWISE,
    REFUSED_KEY,
    REFUSED_NO_KEY,
    REFUSED_PSK,
    REFUSED_CHANNEL,
    REFUSED_OVER_QUOTA,
    REFUSED_UNPROVEN,
    REFUSED_ADDRESS,
    REFUSED_UNAVAILABLE,
    REFUSAL_CAUSE_COUNT,
};

struct refusal_text {
    const char *name, *reason, *remedy;
};
extern const struct refusal_text refusal_texts[REFUSAL_CAUSE_COUNT];

/* It holds copies, and so outlives the subsystem, the tenant and the connection. */
struct refusal {
    struct refusal_subject {
        enum refusal_cause cause;
        char address[PEER_BYTES];
        char host_nqn[NVME_NQN_FIELD_BYTES], subsystem_nqn[NVME_NQN_FIELD_BYTES]; /* or empty */
    } subject;
    uint16_t status;
    uint64_t count, latest_ns;
};

struct refusals {
    struct refusal recent[MAX_REFUSALS]; /* the latest first */
    unsigned recent_count;
    uint64_t totals[REFUSAL_CAUSE_COUNT];
};
extern struct refusals refusals;

/* The NQNs are as the host gave them. */
void refusals_add(enum refusal_cause cause, uint16_t status, const struct nvme_queue *queue,
                  const char *host_nqn, const char *subsystem_nqn);
