/* Subsystems, their namespaces and who may reach them. Only the control core changes these. */
#pragma once

#include <netinet/in.h>

#include "common/nvme.h"
#include "dpdk_app/nvme/auth/keyring.h"
#include "dpdk_app/backend/volume.h"
#include "dpdk_app/io/tenant.h"

enum { MAX_PORTS = 64, SERIAL_BYTES = 20, MODEL_BYTES = 40 };

/* Advice that keeps each command far inside a host's timeout. Larger ones still work. */
enum { WRITE_ZEROES_PAGES_LOG2 = 12, DISCARD_RANGE_BLOCKS = 1 << 19 };

/* An address that hosts connect to. */
struct port {
    unsigned index;
    int family;
    bool wildcard;
    char address[INET6_ADDRSTRLEN];
    uint16_t number;
};

struct namespace_entry {
    uint32_t nsid;
    struct volume *volume;
    uuid_t uuid, nguid;
    uint64_t eui64; /* or 0 */
};

/* Each may be NULL. A host that has `dhchap` or `psk` must show it. */
struct host_keys {
    const struct named_key *dhchap, *controller, *psk;
};

struct allowed_host {
    struct list link;
    struct host_keys keys;
    struct tenant *tenant;
    char nqn[NVME_NQN_FIELD_BYTES];
};

struct subsystem {
    struct list link;
    char nqn[NVME_NQN_FIELD_BYTES];
    char serial[SERIAL_BYTES + 1];
    char model[MODEL_BYTES + 1];
    struct list hosts;
    struct tenant *guest; /* set if unlisted hosts are admitted */
    const struct port *ports[MAX_PORTS];
    bool tls_only[MAX_PORTS];
    struct list controllers;
    bool local_tenants[MAX_TENANTS + 1]; /* by number: those that the agent may let in */
    uint16_t min_cntlid, max_cntlid, last_cntlid;
    uint32_t max_nsid;
    atomic_uint highest_nsid;
    _Atomic(struct namespace_entry *) namespaces[MAX_NSID + 1];
};

/* Discovery's is among them. */
extern struct list subsystems;
extern struct subsystem *discovery_subsystem;
/* Rises whenever any host's discovery log may have changed. */
extern uint64_t discovery_generation;

/* Whether a name is fit to store, log and compare. */
bool nqn_valid(const char *nqn);

bool subsystem_check_new(const char *nqn, const char *serial, const char *model,
                         struct failure *why);
/* The three must have passed that check. */
struct subsystem *subsystem_create(const char *nqn, const char *serial, const char *model,
                                   struct failure *why);
struct subsystem *subsystem_by_nqn(const char *nqn);
void subsystems_destroy(void);

/* An `nsid` of 0 takes the first free one. Returns the entry as stored. */
const struct namespace_entry *subsystem_add_namespace(struct subsystem *subsystem,
                                                      struct namespace_entry wanted,
                                                      struct failure *why);
bool subsystem_check_new_host(const struct subsystem *subsystem, const char *host_nqn,
                              struct failure *why);
/* The host must have passed that check. */
bool subsystem_add_host(struct subsystem *subsystem, const char *host_nqn, struct tenant *tenant,
                        struct failure *why);
void subsystem_set_guest(struct subsystem *subsystem, struct tenant *guest);
void subsystem_add_port(struct subsystem *subsystem, const struct port *port);
struct allowed_host *subsystem_find_host(const struct subsystem *subsystem, const char *host_nqn);
/* These three disconnect nobody. */
void subsystem_set_keys(struct allowed_host *host, struct host_keys keys);
void subsystem_drop_host(struct allowed_host *host);
void subsystem_drop_port(struct subsystem *subsystem, const struct port *port);

bool subsystem_has_tenant(const struct subsystem *subsystem, const struct tenant *tenant);
/* The first that has the tenant, or NULL. */
const struct subsystem *subsystem_admitting(const struct tenant *tenant);
/* Sets `subsystem`, unless the volume is no namespace. */
struct namespace_entry *namespace_of_volume(const struct volume *volume,
                                            struct subsystem **subsystem);

/* The tenant that a host is in this subsystem, or NULL if it may not attach. */
struct tenant *subsystem_admits(const struct subsystem *subsystem, const char *host_nqn);

/* For discovery, it is the first that the host has anywhere. NULL if it has none. */
const struct named_key *subsystem_find_psk(const char *nqn, const char *host_nqn);
bool subsystem_needs_tls(const struct subsystem *subsystem, const struct port *port,
                         const char *host_nqn);

static inline struct namespace_entry *subsystem_namespace(const struct subsystem *subsystem,
                                                          uint32_t nsid)
{
    return nsid <= MAX_NSID ? subsystem->namespaces[nsid] : NULL;
}

/* The first namespace above `nsid`, or NULL. */
struct namespace_entry *subsystem_namespace_after(const struct subsystem *subsystem, uint32_t nsid);

#define EACH_NAMESPACE(entry, subsystem)                                                      \
    for (struct namespace_entry * (entry) = subsystem_namespace_after(subsystem, 0); (entry); \
         (entry) = subsystem_namespace_after(subsystem, (entry)->nsid))
