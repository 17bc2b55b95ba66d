/* What a local client, the agent and the target share (docs/reference/local.md). */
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
    REGION_SGL_TYPE = 0x01,        /* in a ring: a data block at an offset */
    /* The same in a capsule; and a write that still waits for an R2T. Type Fh is the vendor's. */
    SHARED_SGL_TYPE = 0xf1,
    SHARED_R2T_SGL_TYPE = 0xf2,
    REGION_TOKEN_BYTES = 16,
    /* Where a mediated Dataset Management command carries its one range. */
    MEDIATED_RANGE_OFFSET = offsetof(struct nvme_command, cdw12),
    /* Adjacent cache lines are fetched in pairs. */
    REGION_SPACING_BYTES = 128,
};

/* In the order that `auto` tries them. */
enum local_path { LOCAL_DIRECT, LOCAL_MEDIATED, LOCAL_SHARED, LOCAL_PATH_COUNT };

static inline const char *local_path_name(enum local_path path)
{
    return (const char *[]){"direct", "mediated", "shared"}[path];
}

/* On the shared path a Connect comes from this host, with the token as its Host Identifier. */
#define SHARED_HOST_NQN "nqn.2026-12.io.laneway:shared"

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

/* To the agent. Text ends in NUL. A client that reconnects sends its region with it. */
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
    union {
        char text[512]; /* the subsystem's NQN, or why not */
        struct {
            char nqn[NVME_NQN_FIELD_BYTES];
            uint8_t uuid[16];  /* the namespace's */
            uint8_t is_shared; /* other targets may serve it */
        } granted;
    };
};

/* `laneway vm attach` leaves this for the guest: what it would ask an agent, and the answer. */
#define VM_LABEL_MAGIC "laneway"
struct vm_label {
    char magic[8];
    struct broker_request request;
    struct broker_reply reply;
};

/* A guest asks with a new count above these bits, and a path or VM_PATH_MASK, for none, in them. */
enum { VM_PATH_MASK = 0xff };

static inline uint64_t vm_answer(uint32_t asked, int error)
{
    return (uint64_t)error << 32 | asked;
}

/*
 * Whoever means to sleep sets its flag and then looks at the rings again; whoever adds an entry
 * then looks at the other's flag. A full fence between the two steps means that one of them sees
 * the other, so no wake-up is lost.
 */
struct region_header {
    alignas(REGION_SPACING_BYTES) _Atomic uint32_t target_asleep;
    alignas(REGION_SPACING_BYTES) _Atomic uint32_t client_asleep;
    alignas(REGION_SPACING_BYTES) _Atomic uint32_t slot_lock;
    struct {
        alignas(REGION_SPACING_BYTES) uint32_t path; /* enum local_path */
        uint32_t locked; /* set before Connect, for both ends to copy under `slot_lock` */
        uint8_t token[REGION_TOKEN_BYTES]; /* cleared once it is spent */
        _Atomic uint64_t answer;           /* from here on is for a VM */
        _Atomic uint32_t asked;
        uint8_t id[SESSION_ID_BYTES];
    } session;
    alignas(REGION_SPACING_BYTES) struct command_times times;
    alignas(KIB) struct vm_label label;
    struct ring {
        alignas(NVME_PAGE_BYTES) union ring_command commands[RING_ENTRIES];
        _Atomic uint64_t completions[RING_ENTRIES];
    } rings[LANE_COUNT];
};
static_assert(offsetof(struct region_header, rings[1]) == 24 * KIB, "the layout is public");
static_assert(sizeof(struct region_header) <= REGION_DATA_OFFSET, "the rings fit");
