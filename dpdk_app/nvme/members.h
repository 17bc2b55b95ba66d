/* The hosts and local users that a tenant lists, and the proof that each host has to give. */
#pragma once

#include <netinet/in.h>
#include <sys/types.h>

#include "common/nvme.h"
#include "dpdk_app/io/tenant.h"
#include "dpdk_app/nvme/auth/keyring.h"

/* Each may be NULL. A host that has `dhchap` or `psk` must show it. */
struct host_keys {
    const struct named_key *dhchap, *controller, *psk;
};

/* IPv4 addresses are mapped into IPv6, here and wherever they are compared with these. */
struct subnet {
    struct in6_addr address;
    unsigned prefix_bits;
};

struct listed_host {
    char nqn[NVME_NQN_FIELD_BYTES];
    struct tenant *tenant;
    struct host_keys keys, retiring; /* either will do, while a key is being rotated */
    struct subnet *subnets;
    unsigned subnet_count;
    struct indexed_name indexed;
    struct listed_host *next; /* the same host, as a higher tenant lists it */
};

struct members {
    struct listed_host *hosts;
    uid_t *uids;
    unsigned host_count, uid_count;
    unsigned local_paths; /* a bitmap of enum local_path */
};

/* By tenant number. Control core only. */
extern struct members tenant_members[MAX_TENANTS + 1];

/* What each tenant that lists a host says of it. */
struct listings {
    const char *nqn;
    const struct listed_host *first;
};

#define EACH_LISTING(host, listings) \
    for (const struct listed_host *(host) = (listings)->first; (host); (host) = (host)->next)

/* Takes over what they point to. */
void members_set(const struct tenant *tenant, struct members members);
void members_find(const char *host_nqn, struct listings *listings);
bool members_have_user(const struct tenant *tenant, uid_t uid);
bool members_host_may_be_at(const struct listed_host *host, const struct in6_addr *address);
/* Frees what it points to, and empties it. */
void members_clear(struct members *members);
