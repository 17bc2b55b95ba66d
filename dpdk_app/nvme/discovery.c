/* The discovery log: what one host could attach, with the proof that it has given. */
#include <stdlib.h>

#include "common/nvme_pages.h"
#include "dpdk_app/nvme/access.h"
#include "dpdk_app/nvme/log_view.h"
#include "dpdk_app/nvme/sharing.h"
#include "dpdk_app/nvme/text_field.h"

enum {
    ADDRESS_FAMILY_IPV4 = 1,
    ADDRESS_FAMILY_IPV6 = 2,
    /* Otherwise nothing is said of TLS: nvme-cli 2.3 takes "not required" as a reason to use it. */
    TREQ_TLS_NEEDED = 1,
    TREQ_OPTIONAL_FLOW_CONTROL = 4,
    SECURITY_TLS_1_3 = 2,
    EFLAGS_PERSISTENT_CONNECTIONS = 2,
};

/* Hosts read the log a page at a time, so it is worked out only once for each generation. */
struct discovery_view {
    uint64_t generation;
    size_t count, capacity;
    struct offer {
        const struct subsystem *subsystem;
        char address[INET6_ADDRSTRLEN];
        uint16_t port_number, port_id;
        bool needs_tls;
    } offers[];
};

static struct discovery_view *add_offer(struct discovery_view *view, struct offer offer)
{
    if (view->count == view->capacity) {
        struct discovery_view *longer =
            realloc(view, sizeof(*view) + 2 * view->capacity * sizeof(offer));
        if (!longer) {
            free(view);
            return NULL;
        }
        (view = longer)->capacity *= 2;
    }
    view->offers[view->count++] = offer;
    return view;
}

static struct offer offer_at(const struct subsystem *subsystem, const struct listener *listener,
                             const struct nvme_queue *asker, bool needs_tls)
{
    struct offer offer = {subsystem, "", listener->number, listener->index + 1, needs_tls};
    /* A wildcard listener is named by the address that this host reached. */
    memcpy(offer.address, listener->wildcard ? asker->local_address : listener->address,
           sizeof(offer.address));
    return offer;
}

struct offering {
    struct discovery_view *view;
    const struct subsystem *subsystem;
    const struct nvme_queue *asker;
    bool has_psk;
};

static bool is_loopback(const char *address)
{
    return strncmp(address, "127.", 4) == 0 || strcmp(address, "::1") == 0;
}

static void offer_peers_path(const struct peer_path *path, void *context)
{
    struct offering *offering = context;
    if (offering->view &&
        (!is_loopback(path->listener.address) || is_loopback(offering->asker->local_address)))
        offering->view = add_offer(offering->view,
                                   offer_at(offering->subsystem, &path->listener, offering->asker,
                                            offering->has_psk || path->needs_tls));
}

static struct discovery_view *offer_paths(struct offering offering, const struct tenant *tenant)
{
    const struct subsystem *subsystem = offering.subsystem;
    for (unsigned i = 0; offering.view && i < MAX_LISTENERS; i++) {
        const struct listener *listener = subsystem_listener(subsystem, i);
        if (!listener || !access_listener_serves(listener, tenant) ||
            (listener->wildcard && listener->family != offering.asker->listener->family))
            continue;
        struct offer offer = offer_at(subsystem, listener, offering.asker,
                                      offering.has_psk || access_needs_tls(subsystem, listener));
        offer.port_id += subsystem->seat * MAX_LISTENERS;
        offering.view = add_offer(offering.view, offer);
    }
    sharing_visit_paths(subsystem, tenant, offer_peers_path, &offering);
    return offering.view;
}

static struct discovery_view *make_view(const struct nvme_queue *asker)
{
    struct discovery_view *view = malloc(sizeof(*view) + sizeof(struct offer));
    if (!view)
        return NULL;
    *view = (struct discovery_view){discovery_generation, .capacity = 1};
    struct listings listings;
    members_find(asker->controller->host_nqn, &listings);
    enum refusal_cause hiding = NOT_REFUSED;
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        struct access_terms terms = access_terms(subsystem, &listings, asker);
        enum refusal_cause cause = access_judge(&terms, asker, false);
        if (subsystem->is_hidden ||
            (terms.tenant && !access_listener_serves(asker->listener, terms.tenant)))
            continue;
        /* A policy is no lack of proof, and Connect can say more of it. */
        if (cause && (cause != REFUSED_BY_POLICY || terms.keys.dhchap)) {
            hiding = cause == REFUSED_UNLISTED_HOST ? hiding : cause;
            continue;
        }
        view = offer_paths((struct offering){view, subsystem, asker, terms.keys.psk}, terms.tenant);
    }
    /* Such a host sends no Connect, so nothing else would tell its operator why. */
    if (hiding && view && !view->count)
        refusals_add(hiding, NVME_CONNECT_INVALID_HOST, asker, listings.nqn, NVME_DISCOVERY_NQN);
    return view ? add_offer(view, offer_at(discovery_subsystem, asker->listener, asker,
                                           access_needs_tls(discovery_subsystem, asker->listener)))
                : NULL;
}

static struct nvme_discovery_entry describe(const struct offer *offer)
{
    bool is_self = offer->subsystem == discovery_subsystem;
    struct nvme_discovery_entry entry = {
        .trtype = NVME_TRANSPORT_TCP,
        .adrfam = strchr(offer->address, ':') ? ADDRESS_FAMILY_IPV6 : ADDRESS_FAMILY_IPV4,
        .subtype = is_self ? NVME_SUBTYPE_THIS_DISCOVERY : NVME_SUBTYPE_NVM,
        .treq = TREQ_OPTIONAL_FLOW_CONTROL | (offer->needs_tls ? TREQ_TLS_NEEDED : 0),
        .portid = offer->port_id,
        .cntlid = NVME_CNTLID_DYNAMIC,
        .asqsz = MAX_QUEUE_ENTRIES,
        .eflags = is_self ? EFLAGS_PERSISTENT_CONNECTIONS : 0,
        .tsas = {offer->needs_tls ? SECURITY_TLS_1_3 : 0}};
    char service[8];
    (void)snprintf(service, sizeof(service), "%u", offer->port_number);
    TEXT_FIELD(entry.trsvcid, service);
    TEXT_FIELD(entry.traddr, offer->address);
    memcpy(entry.subnqn, offer->subsystem->nqn, sizeof(entry.subnqn));
    return entry;
}

uint64_t discovery_log(const struct view *view, const struct nvme_queue *asker)
{
    enum { ENTRY_BYTES = sizeof(struct nvme_discovery_entry) }; /* the header's length too */
    struct discovery_view **known = &asker->controller->discovery_view;
    if (!*known || (*known)->generation != discovery_generation) {
        free(*known);
        if (!(*known = make_view(asker)))
            return 0;
    }
    struct nvme_discovery_header header = {discovery_generation, (*known)->count};
    view_put(view, 0, &header, sizeof(header));
    for (uint64_t place = MAX(view->offset / ENTRY_BYTES, 1U);
         place <= header.numrec && place * ENTRY_BYTES < view->offset + view->bytes; place++) {
        struct nvme_discovery_entry entry = describe(&(*known)->offers[place - 1]);
        view_put(view, place * ENTRY_BYTES, &entry, sizeof(entry));
    }
    return (header.numrec + 1) * ENTRY_BYTES;
}
