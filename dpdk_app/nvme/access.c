#include "dpdk_app/nvme/access.h"

#include <string.h>
#include <unistd.h>

#include "dpdk_app/nvme/authentication.h"

bool access_is_changing;

/* ---- Terms ---- */

const struct listed_host *access_listing(const struct subsystem *subsystem,
                                         const struct listings *listings)
{
    EACH_LISTING (host, listings) {
        if (tenant_set_has(&subsystem->tenants, host->tenant->number))
            return host;
    }
    return NULL;
}

static bool asks_for_proof(const struct listed_host *host)
{
    return host->keys.dhchap || host->keys.psk || host->subnet_count;
}

/* Of several tenants' listings: the preferred tenant's, or else one that asks for proof. */
static const struct listed_host *choose_listing(const struct listings *listings,
                                                const struct tenant *preferred)
{
    const struct listed_host *chosen = NULL;
    EACH_LISTING (host, listings) {
        if (host->tenant == preferred)
            return host;
        if (!chosen || (!asks_for_proof(chosen) && asks_for_proof(host)))
            chosen = host;
    }
    return chosen;
}

static struct access_terms terms_of_listing(const struct listed_host *host)
{
    return host ? (struct access_terms){host->tenant, host->keys, host->retiring, host}
                : (struct access_terms){0};
}

static struct access_terms terms_of_entry(const struct host_entry *entry,
                                          const struct listings *listings)
{
    struct access_terms terms = terms_of_listing(choose_listing(listings, entry->tenant));
    terms.tenant = entry->names_tenant ? entry->tenant : terms.tenant ?: entry->tenant;
    terms.at_word = true;
    if (entry->keys.dhchap) {
        terms.keys = (struct host_keys){entry->keys.dhchap, entry->keys.controller, terms.keys.psk};
        terms.retiring.dhchap = terms.retiring.controller = NULL;
    }
    if (entry->keys.psk) {
        terms.keys.psk = entry->keys.psk;
        terms.retiring.psk = NULL;
    }
    return terms;
}

struct access_terms access_terms(const struct subsystem *subsystem, const struct listings *listings,
                                 const struct nvme_queue *queue)
{
    const struct host_entry *entry = subsystem_find_host(subsystem, listings->nqn);
    struct access_terms terms = {0};
    if (entry && entry->kind == HOST_ADDED) {
        terms = terms_of_entry(entry, listings);
    } else if (!subsystem_allows_host(subsystem, listings->nqn)) {
        return terms;
    } else if (!entry || entry->kind == HOST_REKEYED) {
        terms = terms_of_listing(access_listing(subsystem, listings));
        if (entry) {
            terms.keys = entry->keys;
            terms.retiring = (struct host_keys){0};
        }
    }
    if (terms.tenant || !subsystem->guest)
        return terms;
    /* The file's "*" is for every host that the volume does not list. */
    terms = terms_of_listing(subsystem->wants_guests ? NULL : choose_listing(listings, NULL));
    if (terms.tenant &&
        (asks_for_proof(terms.listing) || !queue || !access_judge(&terms, queue, true)))
        return terms;
    return (struct access_terms){subsystem->guest, .at_word = true};
}

/* ---- Proof ---- */

static bool kernel_vouches(const struct access_terms *terms, const struct nvme_queue *queue)
{
    uid_t uid = queue->peer_uid;
    return uid != NO_UID && terms->listing &&
           (uid == 0 || uid == geteuid() || members_have_user(terms->listing->tenant, uid));
}

static bool is_either(uint64_t shown, const struct named_key *key, const struct named_key *retiring)
{
    return shown == key->fingerprint || (retiring && shown == retiring->fingerprint);
}

enum refusal_cause access_judge(const struct access_terms *terms, const struct nvme_queue *queue,
                                bool attached)
{
    const struct host_keys *keys = &terms->keys;
    const struct listed_host *listing = terms->listing;
    if (!terms->tenant)
        return REFUSED_UNLISTED_HOST;
    if (!kernel_vouches(terms, queue)) {
        bool has_subnets = listing && listing->subnet_count;
        if (has_subnets && !members_host_may_be_at(listing, &queue->peer_address))
            return REFUSED_ADDRESS;
        if (!has_subnets && !keys->dhchap && !keys->psk && !terms->at_word &&
            !queue->listener->trusts_names &&
            !(attached && (queue->tls || authentication_proof(queue))))
            return REFUSED_UNPROVEN;
    }
    if (keys->psk && !(queue->tls && (attached || is_either(queue->tls->key_fingerprint, keys->psk,
                                                            terms->retiring.psk))))
        return REFUSED_CHANNEL;
    if (terms->tenant->mediated_only)
        return REFUSED_BY_POLICY;
    uint64_t shown = authentication_proof(queue);
    if (keys->dhchap &&
        !(shown && (attached || is_either(shown, keys->dhchap, terms->retiring.dhchap))))
        return REFUSED_KEY;
    return NOT_REFUSED;
}

const char *access_proof(const struct access_terms *terms, const struct nvme_queue *queue)
{
    if (queue->tls || authentication_proof(queue))
        return "key";
    if (kernel_vouches(terms, queue))
        return "loopback";
    return terms->listing && terms->listing->subnet_count ? "address" : "word";
}

bool access_listener_serves(const struct listener *listener, const struct tenant *tenant)
{
    return !listener->tenants || json_object_get(listener->tenants, tenant->name);
}

bool access_needs_tls(const struct subsystem *subsystem, const struct listener *listener)
{
    return listener->tls_only || subsystem->tls_only[listener->index];
}

static bool queue_may_stay(const struct controller *controller, const struct listings *listings,
                           const struct nvme_queue *queue)
{
    const struct subsystem *subsystem = controller->subsystem;
    const struct listener *listener = queue->listener;
    if (controller_is_discovery(controller))
        return listeners[listener->index] && (queue->tls || !access_needs_tls(subsystem, listener));
    if (!subsystem_listener(subsystem, listener->index) ||
        !access_listener_serves(listener, controller->tenant))
        return false;
    if (controller->session) /* its token was its proof */
        return true;
    struct access_terms terms = access_terms(subsystem, listings, queue);
    return terms.tenant == controller->tenant && !access_judge(&terms, queue, true) &&
           (queue->tls || !access_needs_tls(subsystem, listener));
}

bool access_still_holds(const struct controller *controller)
{
    struct listings listings;
    members_find(controller->host_nqn, &listings);
    bool holds = queue_may_stay(controller, &listings, controller->admin);
    LIST_EACH (queue, &controller->io_queues, struct nvme_queue, link)
        holds = holds && queue_may_stay(controller, &listings, queue);
    return holds;
}

/* ---- Keys ---- */

static uint64_t fingerprint_of(const struct named_key *key)
{
    return key ? key->fingerprint : 0;
}

uint64_t access_fingerprint(const struct host_keys *keys)
{
    return fingerprint_of(keys->dhchap) + 3 * fingerprint_of(keys->controller) +
           5 * fingerprint_of(keys->psk);
}

static unsigned add_choice(struct host_keys *choices, unsigned count, struct host_keys keys,
                           enum key_kind kind)
{
    keys = kind == KEY_PSK ? (struct host_keys){.psk = keys.psk}
                           : (struct host_keys){keys.dhchap, keys.controller};
    bool is_new = (keys.dhchap || keys.psk) && count < MAX_KEY_CHOICES;
    for (unsigned i = 0; is_new && i < count; i++)
        is_new = access_fingerprint(&choices[i]) != access_fingerprint(&keys);
    if (is_new)
        choices[count++] = keys;
    return count;
}

static unsigned add_choices_at(const struct subsystem *subsystem, const struct listings *listings,
                               enum key_kind kind, struct host_keys choices[MAX_KEY_CHOICES],
                               unsigned count)
{
    struct access_terms terms = access_terms(subsystem, listings, NULL);
    terms.retiring.controller = terms.retiring.controller ?: terms.keys.controller;
    return add_choice(choices, add_choice(choices, count, terms.keys, kind), terms.retiring, kind);
}

unsigned access_key_choices(const char *subsystem_nqn, const char *host_nqn, enum key_kind kind,
                            struct host_keys choices[MAX_KEY_CHOICES])
{
    struct listings listings;
    members_find(host_nqn, &listings);
    bool anywhere = strcmp(subsystem_nqn, NVME_DISCOVERY_NQN) == 0;
    unsigned count = 0;
    if (!anywhere) {
        const struct subsystem *named = subsystem_by_nqn(subsystem_nqn);
        return named ? add_choices_at(named, &listings, kind, choices, 0) : 0;
    }
    LIST_EACH (subsystem, &subsystems, struct subsystem, link)
        count = add_choices_at(subsystem, &listings, kind, choices, count);
    return count;
}

/* ---- Tenants ---- */

static bool entries_admit(const struct subsystem *subsystem, const struct tenant *tenant)
{
    LIST_EACH (entry, &subsystem->hosts, struct host_entry, link) {
        struct listings listings = {0};
        if (entry->kind != HOST_ADDED)
            continue;
        if (!entry->names_tenant)
            members_find(entry->nqn, &listings);
        if (terms_of_entry(entry, &listings).tenant == tenant)
            return true;
    }
    return false;
}

bool access_owner_admits_locally(const struct subsystem *subsystem, const struct tenant *tenant)
{
    /* Where SPDK's calls admit any host, every user could come by TCP. */
    bool open_to_all = subsystem->guest && !subsystem->wants_guests;
    return tenant_members[tenant->number].uid_count &&
           (tenant_set_has(&subsystem->tenants, tenant->number) || subsystem->guest == tenant ||
            open_to_all || entries_admit(subsystem, tenant));
}

bool access_admits_locally(const struct subsystem *subsystem, const struct tenant *tenant)
{
    enum override override = subsystem_local_override(subsystem, tenant->number);
    return override == AS_OWNED ? access_owner_admits_locally(subsystem, tenant)
                                : override == GIVEN;
}

struct tenant_set access_local_tenants(const struct subsystem *subsystem)
{
    struct tenant_set set = subsystem->tenants;
    EACH_MEMBER (number, &subsystem->local_given)
        tenant_set_put(&set, number, true);
    if (subsystem->guest || !list_empty(&subsystem->hosts))
        memset(&set, UINT8_MAX, sizeof(set));
    EACH_MEMBER (number, &set) {
        const struct tenant *tenant = tenant_by_number(number);
        tenant_set_put(&set, number, tenant && access_admits_locally(subsystem, tenant));
    }
    return set;
}

bool access_admits_local_host(const struct subsystem *subsystem, const struct tenant *tenant,
                              const char *host_nqn, uid_t uid)
{
    if (!subsystem->only_hosts)
        return true;
    struct listings listings;
    members_find(host_nqn, &listings);
    const struct listed_host *host = choose_listing(&listings, tenant);
    /* No key is shown on a local path, so only those who could read its file may be such a host. */
    return host && host->tenant == tenant && subsystem_allows_host(subsystem, host_nqn) &&
           (!(host->keys.dhchap || host->keys.psk) || uid == 0 || uid == geteuid());
}

bool subsystem_has_tenant(const struct subsystem *subsystem, const struct tenant *tenant)
{
    const struct members *members = &tenant_members[tenant->number];
    bool listed = tenant_set_has(&subsystem->tenants, tenant->number);
    for (unsigned i = 0; listed && i < members->host_count; i++) {
        const struct host_entry *entry = subsystem_find_host(subsystem, members->hosts[i].nqn);
        if (!entry || entry->kind == HOST_REKEYED)
            return true;
    }
    LIST_EACH (entry, &subsystem->hosts, struct host_entry, link) {
        if (entry->tenant == tenant)
            return true;
    }
    enum override local = subsystem_local_override(subsystem, tenant->number);
    return subsystem->guest == tenant || local == GIVEN ||
           (local == AS_OWNED && listed && members->uid_count) ||
           (members->host_count && entries_admit(subsystem, tenant));
}

const struct subsystem *subsystem_admitting(const struct tenant *tenant)
{
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        if (subsystem_has_tenant(subsystem, tenant))
            return subsystem;
    }
    return NULL;
}
