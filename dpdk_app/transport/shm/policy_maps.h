/* The maps that the kernel's filter (policy.bpf.c) shares with the target, and with nobody else. */
#pragma once

#include "common/extension.h"
#include "common/nvme.h"

enum { POLICY_MAX_RANGES = 16, VERDICT_SLOTS = 256 };

/* A tenant's. It is replaced whole, so a command never meets half of each of two policies. */
struct policy_rules {
    uint32_t opcodes;                   /* a bitmap of those allowed */
    uint32_t confined;                  /* to `ranges` */
    uint64_t max_iops, max_bytes_per_s; /* 0 for no limit */
    struct policy_range {
        uint64_t volume; /* its number, or 0 in an entry that is not used */
        uint64_t first_block, end_block;
    } ranges[POLICY_MAX_RANGES];
};

/* A tenant's, over all its sessions. */
struct policy_state {
    uint64_t command_clock_ns, byte_clock_ns; /* until when its rates are spent */
    uint64_t allowed, denied, delayed;
    uint64_t pace_epoch; /* rises with a rate, and so ends the delays of the old one */
};

/* The filter writes only a slot that it took from empty, and the target reads only a ready one. */
enum verdict_state { VERDICT_EMPTY, VERDICT_FILLING, VERDICT_READY };

struct __attribute__((aligned(64))) verdict {
    struct nvme_command command; /* as it was judged */
    uint64_t state;
    uint64_t not_before_ns, pace_epoch;
    uint64_t denied;
};

/* A session's. */
struct verdicts {
    uint64_t volume;
    uint32_t nsid, block_shift;
    struct verdict slots[LANE_COUNT][VERDICT_SLOTS];
};
