#include "dpdk_app/nvme/sharing.h"

#include <arpa/inet.h>

#include "dpdk_app/nvme/access.h"
#include "dpdk_app/nvme/ana.h"
#include "dpdk_app/nvme/events.h"

#define TELLING_INTERVAL_NS (250 * NS_PER_MS)
#define LEAST_TELLING_INTERVAL_NS (10 * NS_PER_MS)
enum { MAX_TOLD_HOSTS = 64 };

static const struct sharing *sharing_of(const struct subsystem *subsystem)
{
    if (!subsystem->has_seat)
        return NULL;
    EACH_NAMESPACE (entry, subsystem) {
        if (entry->volume->sharing)
            return entry->volume->sharing;
    }
    return NULL;
}

/* ---- What this target hears ---- */

/* Hosts refuse a controller whose ID is another's, and learn of ANA only when they connect. */
static void take_seat(struct subsystem *subsystem, const struct sharing *sharing)
{
    bool is_new = !subsystem->has_seat;
    subsystem->has_seat = true;
    subsystem->reports_ana = true;
    subsystem->seat = (sharing_of(subsystem) ?: sharing)->seat;
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (is_new || !controller_id_is_ours(subsystem, controller->cntlid))
            controller_cancel(controller);
    }
}

/* These follow the volume, and no write of theirs may still be here if it comes back. */
static void drop_sessions(const struct subsystem *subsystem)
{
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (controller_has_session(controller))
            controller_cancel(controller);
    }
}

void sharing_follow(struct namespace_entry *entry)
{
    struct volume *volume = entry->volume;
    enum gate_state before = volume->gate_state;
    if (volume->sharing)
        take_seat(entry->subsystem, volume->sharing);
    reservations_set_gate(entry);
    if (volume->gate_state == GATE_ELSEWHERE && before != GATE_ELSEWHERE)
        drop_sessions(entry->subsystem);
    if (volume->is_shared && (!volume->available || volume->gate_state != before))
        ana_changed(entry->subsystem);
}

static bool places_differ(const json_t *before, const json_t *after)
{
    for (size_t i = 0; i < json_array_size(after); i++) {
        const json_t *told[] = {json_object_get(json_array_get(before, i), "tells"),
                                json_object_get(json_array_get(after, i), "tells")};
        const json_t *places[] = {json_object_get(told[0], "places"),
                                  json_object_get(told[1], "places")};
        if (places[0] != places[1] && !json_equal(places[0], places[1]))
            return true;
    }
    return json_array_size(before) != json_array_size(after);
}

static bool hear(struct sharing *sharing)
{
    json_t *before = json_incref(sharing->peers);
    bool has_news = sharing->ops->hear(sharing);
    if (has_news && places_differ(before, sharing->peers))
        discovery_changed();
    json_decref(before);
    if (!has_news)
        return false;
    struct volume *volume = sharing->volume;
    struct namespace_entry *entry = namespace_of_volume(volume->stacked ?: volume);
    if (sharing->bytes > volume->bytes) {
        volume->bytes = sharing->bytes;
        health_news_count++;
        if (entry)
            controllers_notify(entry->subsystem, entry->nsid);
    }
    if (entry)
        sharing_follow(entry);
    return true;
}

/* ---- What it tells ---- */

static json_t *describe_places(const struct subsystem *subsystem)
{
    json_t *places = json_array();
    for (unsigned i = 0; i < MAX_LISTENERS; i++) {
        const struct listener *listener = subsystem_listener(subsystem, i);
        if (listener)
            json_array_append_new(places, json_pack("{si ss? si sb sO*}", "index", i, "address",
                                                    listener->wildcard ? NULL : listener->address,
                                                    "port", listener->number, "tls",
                                                    access_needs_tls(subsystem, listener),
                                                    "tenants", listener->tenants));
    }
    return places;
}

static void tell(struct sharing *sharing)
{
    const struct namespace_entry *entry =
        namespace_of_volume(sharing->volume->stacked ?: sharing->volume);
    if (!entry)
        return;
    const struct subsystem *subsystem = entry->subsystem;
    json_t *hosts = json_object();
    bool is_pinned = false;
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (!controller->admin->io.follows_paths || controller_has_session(controller) ||
            json_object_size(hosts) == MAX_TOLD_HOSTS)
            is_pinned = true;
        else
            json_object_set_new(hosts, controller->host_nqn, json_true());
    }
    json_t *description =
        json_pack("{ss so so sb}", "nqn", subsystem->nqn, "places", describe_places(subsystem),
                  "hosts", hosts, "is_pinned", is_pinned);
    sharing->ops->tell(sharing, description);
    json_decref(description);
}

static bool attend(struct poller *poller, struct core *core)
{
    (void)poller;
    static uint64_t told_ns, told_generation;
    bool tells =
        core->now_ns - told_ns >=
        (told_generation == discovery_generation ? TELLING_INTERVAL_NS : LEAST_TELLING_INTERVAL_NS);
    if (tells) {
        told_ns = core->now_ns;
        told_generation = discovery_generation;
    }
    bool worked = false;
    LIST_EACH (sharing, &sharings, struct sharing, link) {
        worked |= hear(sharing);
        if (tells)
            tell(sharing);
    }
    return worked;
}

void sharing_start(void)
{
    static struct poller poller = {.poll = attend};
    core_add_poller(CONTROL_CORE, &poller);
}

/* ---- The others' paths ---- */

/* A wildcard listener is taken to be at the address from which its target reaches the data. */
static bool read_path(json_t *place, const json_t *peer, struct peer_path *path)
{
    struct listener *listener = &path->listener;
    json_t *address;
    int index, port, needs_tls;
    struct in6_addr parsed;
    if (json_unpack(place, "{si so si sb s?o}", "index", &index, "address", &address, "port", &port,
                    "tls", &needs_tls, "tenants", &listener->tenants) != 0)
        return false;
    const char *text = json_string_value(address) ?: json_string_value(json_object_get(peer, "ip")) ?: "";
    listener->family = strchr(text, ':') ? AF_INET6 : AF_INET;
    listener->index =
        json_integer_value(json_object_get(peer, "seat")) * MAX_LISTENERS + (unsigned)index;
    listener->number = port;
    path->needs_tls = needs_tls;
    return inet_pton(listener->family, text, &parsed) == 1 &&
           inet_ntop(listener->family, &parsed, listener->address, sizeof(listener->address));
}

void sharing_visit_paths(const struct subsystem *subsystem, const struct tenant *tenant,
                         void (*visit)(const struct peer_path *, void *), void *context)
{
    const struct sharing *sharing = sharing_of(subsystem);
    for (size_t i = 0; sharing && i < json_array_size(sharing->peers); i++) {
        const json_t *peer = json_array_get(sharing->peers, i),
                     *told = json_object_get(peer, "tells");
        const json_t *places = json_object_get(told, "places");
        if (strcmp(json_string_value(json_object_get(told, "nqn")) ?: "", subsystem->nqn) != 0)
            continue;
        for (size_t j = 0; j < MIN(json_array_size(places), (size_t)MAX_LISTENERS); j++) {
            struct peer_path path = {0};
            if (read_path(json_array_get(places, j), peer, &path) &&
                (!tenant || access_listener_serves(&path.listener, tenant)))
                visit(&path, context);
        }
    }
}
