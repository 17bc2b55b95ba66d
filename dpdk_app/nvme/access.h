/* Who may attach to a subsystem, and on what proof (docs/reference/security.md). Control core only.
 */
#pragma once

#include "dpdk_app/nvme/refusals.h"

enum { MAX_KEY_CHOICES = 8 };

/* What a host's name would get it at one subsystem. */
struct access_terms {
    struct tenant *tenant; /* NULL if it is not admitted */
    struct host_keys keys, retiring;
    const struct listed_host *listing; /* whose addresses and users count, or NULL */
    bool at_word;                      /* its name will do, unless it has a key or addresses */
};

/* Set while an owner is between two states, so that no refusal is final. */
extern bool access_is_changing;

/* With a queue, a name that would need proof which that lacks may instead be a guest's. */
struct access_terms access_terms(const struct subsystem *subsystem, const struct listings *listings,
                                 const struct nvme_queue *queue);
/* The first of the subsystem's own tenants' listings, whatever RPC has said of it. */
const struct listed_host *access_listing(const struct subsystem *subsystem,
                                         const struct listings *listings);

/*
 * NOT_REFUSED, or why the queue may not attach on those terms. REFUSED_KEY comes last: it means
 * that only DH-HMAC-CHAP is lacking. One that is `attached` may have shown keys that have been
 * replaced.
 */
enum refusal_cause access_judge(const struct access_terms *terms, const struct nvme_queue *queue,
                                bool attached);
/* The same for one listener of a subsystem, which need not be the queue's own. */
bool access_listener_serves(const struct listener *listener, const struct tenant *tenant);
bool access_needs_tls(const struct subsystem *subsystem, const struct listener *listener);
/* How an attached queue's host is known: "key", "address", "loopback" or "word". */
const char *access_proof(const struct access_terms *terms, const struct nvme_queue *queue);

/* The keys that a host might show there; for discovery, anywhere. Returns how many sets. */
unsigned access_key_choices(const char *subsystem_nqn, const char *host_nqn, enum key_kind kind,
                            struct host_keys choices[MAX_KEY_CHOICES]);
/* Equal for sets of equal keys. */
uint64_t access_fingerprint(const struct host_keys *keys);

/* Whether the tenant's users may attach on a local path, with or without what RPC has said. */
bool access_owner_admits_locally(const struct subsystem *subsystem, const struct tenant *tenant);
bool access_admits_locally(const struct subsystem *subsystem, const struct tenant *tenant);
struct tenant_set access_local_tenants(const struct subsystem *subsystem);
/* Where only named hosts may attach: whether that user may be that one. */
bool access_admits_local_host(const struct subsystem *subsystem, const struct tenant *tenant,
                              const char *host_nqn, uid_t uid);
/* Whether anyone can attach as that tenant. */
bool subsystem_has_tenant(const struct subsystem *subsystem, const struct tenant *tenant);
/* The first that has the tenant, or NULL. */
const struct subsystem *subsystem_admitting(const struct tenant *tenant);

/* Whether a controller on TCP still has the right that it came by. */
bool access_still_holds(const struct controller *controller);
