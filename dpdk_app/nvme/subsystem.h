/* Subsystems, their namespaces and who may reach them. Only the control core changes these. */
#pragma once

#include "common/nvme.h"
#include "dpdk_app/backend/volume.h"
#include "dpdk_app/io/tenant_set.h"
#include "dpdk_app/nvme/listener.h"
#include "dpdk_app/nvme/members.h"
#include "dpdk_app/nvme/reservations.h"

enum { SERIAL_BYTES = 20, MODEL_BYTES = 40 };

/* Advice that keeps each command far inside a host's timeout. Larger ones still work. */
enum { WRITE_ZEROES_PAGES_LOG2 = 12, DISCARD_RANGE_BLOCKS = 1 << 19 };

struct namespace_entry {
    uint32_t nsid;
    struct volume *volume;
    uuid_t uuid, nguid;
    uint64_t eui64; /* or 0 */
    _Atomic uint32_t ana_group;
    struct reservations reservations;
    struct subsystem *subsystem;
    struct list link;            /* among those of all subsystems */
    struct indexed_name indexed; /* by its volume's name */
};

/* What RPC has said of a right that the subsystem's owner gives or withholds. */
enum override { AS_OWNED, GIVEN, TAKEN };

/* What RPC has said of one host. */
struct host_entry {
    struct list link;
    enum {
        HOST_ADDED,
        HOST_BARRED,  /* although a tenant of the subsystem lists it */
        HOST_REKEYED, /* such a host has these keys here, until that tenant gives it others */
    } kind;
    struct host_keys keys;
    uint64_t replaced_keys; /* see access_fingerprint */
    /* For one that was added. Unless RPC named its tenant, one that lists the host goes first. */
    struct tenant *tenant;
    bool names_tenant;
    char nqn[NVME_NQN_FIELD_BYTES];
};

struct subsystem {
    struct list link;
    struct indexed_name indexed;
    char nqn[NVME_NQN_FIELD_BYTES];
    char serial[SERIAL_BYTES + 1];
    char model[MODEL_BYTES + 1];
    enum owner owner;

    /* What its owner has given. */
    struct tenant_set tenants; /* their members may attach */
    json_t *only_hosts;        /* if set, its keys are the only ones of their hosts that may */
    bool wants_guests;
    bool is_hidden; /* from discovery */
    /* What RPC has given and taken. */
    struct list hosts;
    struct tenant *guest; /* set while unlisted hosts are admitted */
    struct tenant_set local_given, local_taken;
    uint8_t listener_overrides[MAX_LISTENERS];
    bool tls_only[MAX_LISTENERS];

    struct list controllers;
    uint16_t min_cntlid, max_cntlid, last_cntlid;
    uint32_t max_nsid;
    unsigned seat; /* among the targets that serve it, if it has a shared volume */
    bool has_seat;
    uint64_t ana_change_count;
    _Atomic(_Atomic uint8_t *) ana_states[MAX_LISTENERS]; /* see ana.c */
    atomic_bool reports_ana;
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
bool nqn_check(const char *nqn, struct failure *why);

bool subsystem_check_new(const char *nqn, const char *serial, const char *model,
                         struct failure *why);
/* The three must have passed that check. */
struct subsystem *subsystem_create(const char *nqn, const char *serial, const char *model,
                                   struct failure *why);
struct subsystem *subsystem_by_nqn(const char *nqn);
/* Nothing can find it afterwards. It must have no namespaces or hosts. */
void subsystem_withdraw(struct subsystem *subsystem);
void subsystem_destroy(struct subsystem *subsystem);
void subsystems_destroy(void);

/* An `nsid` of 0 takes the first free one. Returns the entry as stored, which has the path. */
struct namespace_entry *subsystem_add_namespace(struct subsystem *subsystem,
                                                struct namespace_entry wanted, struct failure *why);
void namespace_withdraw(struct namespace_entry *entry);
/* Once no request names it, and its reservations are not being read. */
void namespace_destroy(struct namespace_entry *entry);
/* NULL if it is no namespace. */
struct namespace_entry *namespace_of_volume(const struct volume *volume);

struct host_entry *subsystem_find_host(const struct subsystem *subsystem, const char *host_nqn);
/* Finds or makes its entry. */
struct host_entry *subsystem_note_host(struct subsystem *subsystem, const char *host_nqn,
                                       struct failure *why);
void subsystem_forget_host(struct host_entry *host);
/* The one of that index, if the subsystem is served there. */
const struct listener *subsystem_listener(const struct subsystem *subsystem, unsigned index);
/* After any change that a host might see in its discovery log. */
void discovery_changed(void);

static inline bool subsystem_allows_host(const struct subsystem *subsystem, const char *host_nqn)
{
    return !subsystem->only_hosts || json_object_get(subsystem->only_hosts, host_nqn);
}

/* Of the right of that tenant's users to attach on a local path. */
static inline enum override subsystem_local_override(const struct subsystem *subsystem,
                                                     unsigned tenant_number)
{
    if (tenant_set_has(&subsystem->local_given, tenant_number))
        return GIVEN;
    return tenant_set_has(&subsystem->local_taken, tenant_number) ? TAKEN : AS_OWNED;
}

static inline void subsystem_override_local(struct subsystem *subsystem, unsigned tenant_number,
                                            enum override override)
{
    tenant_set_put(&subsystem->local_given, tenant_number, override == GIVEN);
    tenant_set_put(&subsystem->local_taken, tenant_number, override == TAKEN);
}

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
