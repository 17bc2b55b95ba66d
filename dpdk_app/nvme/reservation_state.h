/* The rules of reservations: who is registered, who holds one, and what each command makes of that.
 */
#pragma once

#include <stdbool.h>

#include "common/failure.h"
#include "dpdk_app/backend/gate.h"

enum reservation_type {
    NOT_RESERVED,
    WRITE_EXCLUSIVE,
    EXCLUSIVE_ACCESS,
    WRITE_EXCLUSIVE_REGISTRANTS_ONLY,
    EXCLUSIVE_ACCESS_REGISTRANTS_ONLY,
    WRITE_EXCLUSIVE_ALL_REGISTRANTS,
    EXCLUSIVE_ACCESS_ALL_REGISTRANTS,
};

/* Each is one less than its type in the log, and its bit in the mask. */
enum notice_kind { NOTICE_UNREGISTERED, NOTICE_RELEASED, NOTICE_CLEARED, NOTICE_KINDS };

struct registrant {
    uint8_t host_id[NVME_HOST_ID_BYTES];
    uint64_t key;
    bool holds;
};

struct reservation_state {
    uint32_t generation;
    enum reservation_type type;
    bool persists; /* as a host has asked */
    unsigned count;
    struct registrant registrants[MAX_REGISTRANTS];
};

/* A Register, Acquire or Release. */
struct reservation_order {
    const uint8_t *host_id;
    uint8_t opcode;
    uint32_t cdw10;
    uint64_t own_key, other_key;
    bool can_persist;
};

/* What the other hosts are owed. */
struct reservation_effects {
    bool has_released; /* those that are still registered are told */
    bool has_cleared;
    bool aborts; /* the commands of those that are registered no more */
};

/* Returns a status. After a failure, the state must be thrown away. */
uint16_t reservation_apply(struct reservation_state *state, const struct reservation_order *order,
                           struct reservation_effects *effects);
const struct registrant *reservation_find(const struct reservation_state *state,
                                          const uint8_t *host_id);
void reservation_list_admitted(const struct reservation_state *state, struct admitted_hosts *hosts);

/* reservation_text.c: the stored format. The caller frees the text, which is NULL without memory.
 */
char *reservation_to_text(const struct reservation_state *state);
bool reservation_from_text(struct reservation_state *state, const char *text, struct failure *why);
