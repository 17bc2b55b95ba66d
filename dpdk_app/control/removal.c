#include "dpdk_app/control/removal.h"

#include <stdlib.h>
#include <string.h>

#include "dpdk_app/control/opening.h"
#include "dpdk_app/control/operation.h"
#include "dpdk_app/control/tables.h"
#include "dpdk_app/nvme/access.h"
#include "dpdk_app/nvme/events.h"
#include "dpdk_app/nvme/sharing.h"
#include "dpdk_app/transport/shm/grant.h"
#include "dpdk_app/transport/tcp/listener.h"
#include "dpdk_app/transport/vhost/guest.h"

/* Without memory for one, the thing is out of reach but never freed. */
struct removal {
    struct operation operation;
    void *thing;
    struct volume_change change;
    enum { DRAINING, CLOSING, CLOSED } stage;
    char nqn[NVME_NQN_FIELD_BYTES];
};

#define REMOVE(what, try_finish, ...)                                                     \
    ({                                                                                    \
        struct removal *begun = operation_begin(sizeof(*begun), try_finish, __VA_ARGS__); \
        if (begun)                                                                        \
            begun->thing = (what);                                                        \
        begun;                                                                            \
    })

static struct removal *removal_of(struct operation *operation)
{
    return CONTAINER_OF(operation, struct removal, operation);
}

/* ---- Namespaces and volumes ---- */

struct eviction {
    const struct volume *volume;
    uint16_t status;
    bool clear;
};

static void evict_on_core(struct core *core, void *argument)
{
    struct eviction *eviction = argument;
    eviction->clear &=
        io_queues_evict(dispatchers[core->index], eviction->volume, eviction->status);
}

/* True once no request names the volume. */
static bool evict(const struct volume *volume, uint16_t status)
{
    struct eviction eviction = {volume, status, true};
    evict_on_core(CONTROL_CORE, &eviction);
    for (unsigned i = 1; i < core_count; i++)
        core_call(cores[i], evict_on_core, &eviction);
    return eviction.clear;
}

static bool finish_namespace(struct operation *operation)
{
    struct namespace_entry *entry = removal_of(operation)->thing;
    if (!evict(entry->volume, REFUSE(NVME_INVALID_NAMESPACE)) ||
        grants_end_matching((struct grant_terms){.namespace = entry}) ||
        entry->reservations.is_being_read)
        return false;
    namespace_destroy(entry);
    return true;
}

void remove_namespace(struct subsystem *subsystem, struct namespace_entry *entry)
{
    const char *name = entry->volume->name;
    namespace_withdraw(entry);
    /* A local client hears no event, and would take the next namespace of that number for this. */
    grants_end_matching((struct grant_terms){.namespace = entry});
    controllers_notify(subsystem, entry->nsid);
    REMOVE(entry, finish_namespace, name, "the last commands on volume \"%s\"", name);
}

static void closed(struct volume_change *change)
{
    struct removal *removal = CONTAINER_OF(change, struct removal, change);
    removal->operation.why = change->why;
    removal->operation.next_try_ns = 0;
    removal->stage = CLOSED;
}

static void begin_closing(struct removal *removal)
{
    removal->stage = CLOSING;
    removal->change.done = closed;
    volume_close(removal->thing, &removal->change);
}

static bool finish_volume(struct operation *operation)
{
    struct removal *removal = removal_of(operation);
    struct volume *volume = removal->thing;
    if (removal->stage == DRAINING && !volume->claimed && volume_is_idle(volume) &&
        !volume->awaits_closing) {
        health_close(volume, "it is being removed"); /* it may have opened meanwhile */
        begin_closing(removal);
    }
    if (removal->stage == CLOSED)
        volume_destroy(volume);
    return removal->stage == CLOSED;
}

static void withdraw_volume(struct volume *volume)
{
    struct namespace_entry *entry = namespace_of_volume(volume);
    if (entry)
        remove_namespace(entry->subsystem, entry);
    volume_withdraw(volume);
    opening_forget(volume);
    REMOVE(volume, finish_volume, volume->name, "volume \"%s\" to be flushed and closed",
           volume->name);
}

void remove_volume(struct volume *volume)
{
    if (volume->stacked && list_linked(&volume->stacked->link))
        withdraw_volume(volume->stacked);
    withdraw_volume(volume);
}

static bool finish_closing(struct operation *operation)
{
    struct removal *removal = removal_of(operation);
    struct volume *volume = removal->thing;
    uint16_t status = volume->is_shared ? NVME_PATH_INACCESSIBLE : NVME_NAMESPACE_NOT_READY;
    if (removal->stage == DRAINING && evict(volume, status) && volume_is_idle(volume))
        begin_closing(removal);
    volume->awaits_closing = removal->stage != CLOSED;
    return removal->stage == CLOSED;
}

void close_volume(struct volume *volume, const char *reason)
{
    struct namespace_entry *entry = namespace_of_volume(volume);
    health_close(volume, reason);
    if (entry)
        sharing_follow(entry);
    /* Each has been told its shape, which may be another when it opens again. */
    if (entry)
        grants_end_matching((struct grant_terms){.namespace = entry});
    volume->awaits_closing =
        REMOVE(volume, finish_closing, volume->name, "volume \"%s\" to close", volume->name);
}

/* ---- Tenants ---- */

static bool finish_tenant(struct operation *operation)
{
    struct tenant *tenant = removal_of(operation)->thing;
    if (tenant->controller_count || grants_end_matching((struct grant_terms){.tenant = tenant}))
        return false;
    rpc_forget_policy(tenant);
    tables_destroy_tenant(tenant);
    return true;
}

void remove_tenant(struct tenant *tenant)
{
    tenant_withdraw(tenant);
    rpc_forget_members(tenant);
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        tenant_set_put(&subsystem->tenants, tenant->number, false);
        subsystem_override_local(subsystem, tenant->number, AS_OWNED);
    }
    grants_end(tenant, 0);
    review_access(NULL);
    REMOVE(tenant, finish_tenant, NULL, "the last commands of tenant \"%s\"", tenant->name);
}

/* ---- Hosts, listeners and subsystems ---- */

static bool has_dropped_hosts(const struct subsystem *subsystem)
{
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (controller->admin->io.cancelled && !list_empty(&controller->io_queues))
            return true;
    }
    return false;
}

static bool finish_dropped_hosts(struct operation *operation)
{
    const struct subsystem *subsystem = subsystem_by_nqn(removal_of(operation)->nqn);
    return !subsystem || !has_dropped_hosts(subsystem);
}

/* An override goes when the owner changes what it replaced. */
static void drop_stale_entries(struct subsystem *subsystem)
{
    LIST_EACH (host, &subsystem->hosts, struct host_entry, link) {
        if (host->kind == HOST_ADDED)
            continue;
        struct listings listings;
        members_find(host->nqn, &listings);
        const struct listed_host *listing = access_listing(subsystem, &listings);
        if (!listing || (host->kind == HOST_REKEYED &&
                         access_fingerprint(&listing->keys) != host->replaced_keys))
            subsystem_forget_host(host);
    }
}

static void review_hosts(struct subsystem *subsystem)
{
    drop_stale_entries(subsystem);
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (controller->admin->listener && !controller->admin->io.cancelled &&
            !access_still_holds(controller))
            controller_cancel(controller);
    }
    if (!has_dropped_hosts(subsystem))
        return;
    const struct namespace_entry *first = subsystem_namespace_after(subsystem, 0);
    struct removal *removal =
        REMOVE(NULL, finish_dropped_hosts, first ? first->volume->name : NULL,
               "the last commands of hosts that %s no longer admits", subsystem->nqn);
    if (removal)
        memcpy(removal->nqn, subsystem->nqn, sizeof(removal->nqn));
}

void review_access(struct subsystem *subsystem)
{
    discovery_changed();
    grants_review(subsystem);
    guests_review(subsystem);
    if (subsystem) {
        review_hosts(subsystem);
        return;
    }
    LIST_EACH (each, &subsystems, struct subsystem, link)
        review_hosts(each);
}

void remove_listener_if_unused(struct listener *listener)
{
    if (listener->owner == OWNER_AGENT)
        return;
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        if (subsystem_listener(subsystem, listener->index))
            return;
    }
    listener_close(listener);
    discovery_changed();
}

static bool finish_subsystem(struct operation *operation)
{
    struct subsystem *subsystem = removal_of(operation)->thing;
    if (!list_empty(&subsystem->controllers) ||
        grants_end_matching((struct grant_terms){.subsystem = subsystem}))
        return false;
    subsystem_destroy(subsystem);
    return true;
}

void remove_subsystem(struct subsystem *subsystem)
{
    LIST_EACH (controller, &subsystem->controllers, struct controller, link)
        controller_cancel(controller);
    grants_end_matching((struct grant_terms){.subsystem = subsystem});
    for (uint32_t nsid = 1; nsid <= subsystem->highest_nsid; nsid++) {
        if (subsystem->namespaces[nsid])
            remove_namespace(subsystem, subsystem->namespaces[nsid]);
    }
    LIST_EACH (host, &subsystem->hosts, struct host_entry, link)
        subsystem_forget_host(host);
    subsystem_withdraw(subsystem);
    for (unsigned i = 0; i < MAX_LISTENERS; i++) {
        if (subsystem_listener(subsystem, i))
            remove_listener_if_unused(listeners[i]);
    }
    discovery_changed();
    REMOVE(subsystem, finish_subsystem, NULL, "the hosts of %s to leave", subsystem->nqn);
}
