/* What a local client, the agent and the target share (docs/local.md). */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "common/extension.h"
#include "common/nvme.h"
#include "common/util.h"

enum {
    REGION_VERSION = 1,
    RING_ENTRIES = 256,
    REGION_DATA_OFFSET = 64 * KIB, /* commands may name the bytes from here on */
    REGION_SGL_TYPE = 0x01,        /* a data block at an offset */
    /* Adjacent cache lines are fetched in pairs. */
    REGION_SPACING_BYTES = 128,
};

/*
 * A ring has no shared cursor. Its Nth entry, from 1, lies at (N - 1) % RING_ENTRIES and carries N,
 * which is stored last. A client keeps at most RING_ENTRIES commands of a ring unfinished.
 */
union ring_command {
    struct nvme_command command;
    struct {
        uint32_t before[2];
        _Atomic uint32_t sequence; /* in place of CDW2 */
    };
};

static inline uint64_t ring_completion(uint32_t sequence, uint16_t cid, uint16_t status)
{
    return (uint64_t)status << 48 | (uint64_t)cid << 32 | sequence;
}

/*
 * Whoever means to sleep sets its flag and then looks at the rings again; whoever adds an entry
 * then looks at the other's flag. A full fence between the two steps means that one of them sees
 * the other, so no wake-up is lost.
 */
struct region_header {
    alignas(REGION_SPACING_BYTES) _Atomic uint32_t target_asleep;
    alignas(REGION_SPACING_BYTES) _Atomic uint32_t client_asleep;
    struct ring {
        alignas(NVME_PAGE_BYTES) union ring_command commands[RING_ENTRIES];
        _Atomic uint64_t completions[RING_ENTRIES];
    } rings[LANE_COUNT];
};
static_assert(offsetof(struct region_header, rings[1]) == 24 * KIB, "the layout is public");
static_assert(sizeof(struct region_header) <= REGION_DATA_OFFSET, "the rings fit");

/* To the agent. Text ends in NUL. */
struct broker_request {
    uint32_t version;
    uint32_t path_named; /* or the client would take TCP instead */
    uint32_t port, nsid;
    uint64_t region_bytes;
    char path[16];
    char addresses[256]; /* that the URL's host has, between spaces */
    char name[NVME_NQN_FIELD_BYTES];
    char host_nqn[NVME_NQN_FIELD_BYTES];
};

/* With it come the region, the target's doorbell (an eventfd) and the client's (a socket). */
enum { GRANT_REGION, GRANT_DOORBELL, GRANT_SOCKET, GRANT_DESCRIPTORS };
struct broker_reply {
    int32_t error;     /* 0, or a negative errno */
    uint32_t not_here; /* the URL is not this agent's target */
    uint32_t tenant, nsid, block_shift, read_only;
    uint64_t block_count;
    char text[512]; /* the subsystem's NQN, or why not */
};
