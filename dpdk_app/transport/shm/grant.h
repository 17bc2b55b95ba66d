/*
 * A grant is a region that the agent has given out, and the right to one controller that uses it.
 * The control core owns it. It lasts until its socket closes and that controller has gone.
 */
#pragma once

#include <sys/types.h>

#include "dpdk_app/nvme/local_session.h"

struct grant_terms {
    struct subsystem *subsystem;
    struct tenant *tenant;
    const struct namespace_entry *namespace; /* that it asked for; mediated reaches no other */
    unsigned paths;                          /* a bitmap of enum local_path: one, unless for a VM */
    bool for_vm;
    bool by_membership; /* it lasts only while `uid` has the right, as a user of the tenant */
    uid_t uid;
    char host_nqn[NVME_NQN_FIELD_BYTES]; /* which that user claims to be */
};

struct grant {
    struct grant_terms terms;
    struct local_session session;
    ino_t region_inode;
    int doorbell_fd, socket_fd;
    bool ended;

    uint32_t vm_asked; /* the last request that was answered */
    uint64_t vm_next_answer_ns;

    struct watcher hang_up;
    struct list link, attention_link;
};

/* `descriptors` are GRANT_DESCRIPTORS that stay the caller's. `limit_bytes` is for the tenant. */
bool grant_create(struct grant_terms terms, const char *peer, const int *descriptors,
                  uint64_t limit_bytes, struct failure *why);
/* Starts a ring client, or issues a token. */
bool grant_open_session(struct grant *grant, enum local_path path, struct failure *why);

/* Ends a tenant's grants, or with NULL everyone's, but for those of `kept_paths`. Says how many. */
unsigned grants_end(const struct tenant *tenant, unsigned kept_paths);
/* Ends those that have each of the subsystem, tenant and namespace given. Says how many are left.
 */
unsigned grants_end_matching(struct grant_terms wanted);
unsigned grants_count(void);
/* Ends those whose users have lost their right, in a subsystem or with NULL in any. */
void grants_review(const struct subsystem *subsystem);

/* Within shm/: answers a guest's request for a session, and tells it when that is over. */
void vm_attend(struct grant *grant, uint64_t now_ns);
void vm_tell(const struct grant *grant, int error);
