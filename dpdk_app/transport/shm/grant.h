/*
 * A grant is a region that the agent has given out, and the right to one controller that uses it.
 * The control core owns it. It lasts until its socket closes and that controller has gone.
 */
#pragma once

#include <sys/types.h>

#include "common/region.h"
#include "dpdk_app/runtime/core.h"
#include "dpdk_app/nvme/controller.h"

struct grant_terms {
    struct subsystem *subsystem;
    struct tenant *tenant;
    const struct namespace_entry *namespace; /* that it asked for; mediated reaches no other */
    unsigned paths;                          /* a bitmap of enum local_path: one, unless for a VM */
    bool for_vm;
};

struct grant {
    struct grant_terms terms;
    struct region_header *header;
    size_t region_bytes;
    ino_t region_inode;
    int doorbell_fd, socket_fd;
    char peer[sizeof(((struct nvme_queue *)0)->peer)];

    struct controller *controller;
    bool ended;
    bool locked; /* the client asked for copies under `slot_lock` */
    bool token_valid;
    uint8_t token[REGION_TOKEN_BYTES];
    uint32_t vm_asked; /* the last wish that was answered */
    uint64_t vm_next_answer_ns;

    struct watcher hang_up;
    struct list link, attention_link;
};

/* `descriptors` are GRANT_DESCRIPTORS that stay the caller's. `limit_bytes` is for the tenant. */
bool grant_create(struct grant_terms terms, const char *peer, const int *descriptors,
                  uint64_t limit_bytes, struct failure *why);
/* Starts a ring client, or issues a token. */
bool grant_open_session(struct grant *grant, enum local_path path, struct failure *why);

/* The grant whose unspent token this is, or NULL. */
struct grant *grant_by_token(const struct subsystem *subsystem, const uint8_t *token);
/* Spends any token. */
void grant_occupy(struct grant *grant, struct controller *controller, enum local_path path);
/* Its controller has gone, and with it all I/O that names the region. */
void grant_vacate(struct grant *grant);

/* Ends a tenant's grants, or with NULL everyone's, but for those of `kept_paths`. Says how many. */
unsigned grants_end(const struct tenant *tenant, unsigned kept_paths);
/* Ends those that have each of the subsystem, tenant and namespace given. Says how many are left.
 */
unsigned grants_end_matching(struct grant_terms wanted);
unsigned grants_count(void);
/* Part of the control core's step. */
void grants_attend(uint64_t now_ns);

/* Within local/: answers a guest's wish for a session, and tells it when that is over. */
void vm_attend(struct grant *grant, uint64_t now_ns);
void vm_tell(const struct grant *grant, int error);

/* ---- For data cores ---- */

/* Points a parsed request at the data that its SGL names. Returns a status. */
uint16_t grant_find_data(const struct grant *grant, struct request *request);

/* Never waits: the client may keep the lock for ever. */
static inline bool grant_try_lock(const struct grant *grant)
{
    return !grant->locked || !atomic_exchange(&grant->header->slot_lock, 1);
}

static inline void grant_unlock(const struct grant *grant)
{
    if (grant->locked)
        grant->header->slot_lock = 0;
}
