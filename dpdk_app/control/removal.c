#include "dpdk_app/control/removal.h"

#include <stdlib.h>
#include <string.h>

#include "dpdk_app/control/retirement.h"
#include "dpdk_app/control/tables.h"
#include "dpdk_app/runtime/log.h"
#include "dpdk_app/transport/shm/client.h"
#include "dpdk_app/transport/tcp/connection.h"
#include "dpdk_app/transport/tcp/listener.h"

/* After this, a host that has not let its commands on a removed namespace end is disconnected. */
#define PATIENCE_NS (5 * NS_PER_SECOND)

struct leaver {
    struct retirement retirement;
    void *thing;
    struct backend_io flush;
    enum { UNFLUSHED, FLUSHING, FLUSHED } stage;
    char nqn[NVME_NQN_FIELD_BYTES];
};

/* Without memory, the thing is out of reach but never freed. */
static struct leaver *retire(void *thing, bool (*try_finish)(struct retirement *))
{
    struct leaver *leaver = calloc(1, sizeof(*leaver));
    if (leaver) {
        leaver->thing = thing;
        retirement_begin(&leaver->retirement, try_finish);
    }
    return leaver;
}

static struct leaver *leaver_of(struct retirement *retirement)
{
    return CONTAINER_OF(retirement, struct leaver, retirement);
}

/* ---- Namespaces and volumes ---- */

struct search {
    const struct volume *volume;
    bool cancels, found;
};

static void search_requests(struct search *search, const struct request *requests, unsigned count)
{
    for (const struct request *request = requests; request < requests + count; request++) {
        if (request->state == REQUEST_FREE || request->io.volume != search->volume)
            continue;
        search->found = true;
        if (search->cancels)
            queue_cancel(request->queue);
    }
}

/* Between two steps, a core knows of a volume only through its requests. */
static void search_core(struct core *core, void *search)
{
    LIST_EACH (connection, &core->connections, struct connection, core_link)
        search_requests(search, connection->requests, connection->made_requests);
    LIST_EACH (connection, &core->leaving, struct connection, core_link)
        search_requests(search, connection->requests, connection->made_requests);
    LIST_EACH (client, &core->local_clients, struct local_client, core_link) {
        for (unsigned lane = 0; lane < LANE_COUNT; lane++)
            search_requests(search, client->rings[lane].requests,
                            client->rings[lane].made_requests);
    }
}

static bool finish_namespace(struct retirement *retirement)
{
    struct namespace_entry *entry = leaver_of(retirement)->thing;
    struct search search = {entry->volume, monotonic_ns() > retirement->began_ns + PATIENCE_NS};
    search_core(CONTROL_CORE, &search);
    for (unsigned i = 1; i < core_count; i++)
        core_call(cores[i], search_core, &search);
    if (search.found || grants_end_matching((struct grant_terms){.namespace = entry}))
        return false;
    entry->volume->claimed = false;
    free(entry);
    return true;
}

void remove_namespace(struct subsystem *subsystem, struct namespace_entry *entry)
{
    subsystem->namespaces[entry->nsid] = NULL;
    /* A local client hears no event, and would take the next namespace of that number for this. */
    grants_end_matching((struct grant_terms){.namespace = entry});
    controllers_notify(subsystem, entry->nsid);
    retire(entry, finish_namespace);
}

static void flushed(struct backend_io *io, int error)
{
    if (error)
        log_line("cannot flush volume \"%s\": %s", io->volume->name, strerror(-error));
    CONTAINER_OF(io, struct leaver, flush)->stage = FLUSHED;
}

/* Closing would flush it too, but other hosts' admin commands would have to wait for that. */
static bool finish_volume(struct retirement *retirement)
{
    struct leaver *leaver = leaver_of(retirement);
    struct volume *volume = leaver->thing;
    if (!volume->claimed && leaver->stage == UNFLUSHED) {
        leaver->stage = volume->read_only || volume_is_standby(volume) ? FLUSHED : FLUSHING;
        leaver->flush = (struct backend_io){IO_FLUSH, .volume = volume, .done = flushed};
        if (leaver->stage == FLUSHING)
            volume->backend->submit(&leaver->flush, &CONTROL_CORE->dispatcher.backends);
    }
    if (leaver->stage == FLUSHED)
        volume_destroy(volume);
    return leaver->stage == FLUSHED;
}

static void withdraw_volume(struct volume *volume)
{
    struct subsystem *subsystem;
    struct namespace_entry *entry = namespace_of_volume(volume, &subsystem);
    if (entry)
        remove_namespace(subsystem, entry);
    list_remove(&volume->link);
    retire(volume, finish_volume);
}

void remove_volume(struct volume *volume)
{
    LIST_EACH (other, &volumes, struct volume, link) {
        if (other->base == volume)
            withdraw_volume(other);
    }
    withdraw_volume(volume);
}

/* ---- Tenants ---- */

static bool finish_tenant(struct retirement *retirement)
{
    struct tenant *tenant = leaver_of(retirement)->thing;
    if (tenant->controller_count || grants_end_matching((struct grant_terms){.tenant = tenant}))
        return false;
    policy_forget(tenant);
    tables_destroy_tenant(tenant);
    return true;
}

void remove_tenant(struct tenant *tenant)
{
    tenant->removed = true;
    grants_end(tenant, 0);
    retire(tenant, finish_tenant);
}

/* One that was made for a host goes with it, or such tenants would use up the numbers. */
static void remove_if_spare(struct tenant *tenant)
{
    if (tenant && tenant->implied && !tenant->removed && !subsystem_admitting(tenant))
        remove_tenant(tenant);
}

/* ---- Hosts, listeners and subsystems ---- */

static bool finish_dropped_hosts(struct retirement *retirement)
{
    const struct subsystem *subsystem = subsystem_by_nqn(leaver_of(retirement)->nqn);
    if (!subsystem)
        return true;
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (controller->admin->cancelled && !list_empty(&controller->io_queues))
            return false;
    }
    return true;
}

void await_dropped_hosts(const struct subsystem *subsystem)
{
    struct leaver *leaver = retire(NULL, finish_dropped_hosts);
    if (leaver)
        memcpy(leaver->nqn, subsystem->nqn, sizeof(leaver->nqn));
}

void remove_host(struct subsystem *subsystem, struct allowed_host *host)
{
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (strcmp(controller->host_nqn, host->nqn) == 0)
            controller_cancel(controller);
    }
    struct tenant *tenant = host->tenant;
    subsystem_drop_host(host);
    remove_if_spare(tenant);
    await_dropped_hosts(subsystem);
}

void remove_guests(struct subsystem *subsystem)
{
    struct tenant *guest = subsystem->guest;
    subsystem_set_guest(subsystem, NULL);
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (!controller->grant && !subsystem_admits(subsystem, controller->host_nqn))
            controller_cancel(controller);
    }
    remove_if_spare(guest);
    await_dropped_hosts(subsystem);
}

static bool is_unproven(const struct controller *controller, const struct nvme_queue *queue)
{
    const struct subsystem *subsystem = controller->subsystem;
    const struct allowed_host *host = subsystem_find_host(subsystem, controller->host_nqn);
    return (host && host->keys.dhchap && !queue->authentication) ||
           (!queue->tls && subsystem_needs_tls(subsystem, queue->port, controller->host_nqn));
}

void remove_unproven(struct subsystem *subsystem)
{
    bool any = false;
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (controller->grant)
            continue;
        bool unproven = is_unproven(controller, controller->admin);
        LIST_EACH (queue, &controller->io_queues, struct nvme_queue, link)
            unproven |= is_unproven(controller, queue);
        if (unproven)
            controller_cancel(controller);
        any |= unproven;
    }
    if (any)
        await_dropped_hosts(subsystem);
}

void remove_listener(struct subsystem *subsystem, const struct port *port)
{
    subsystem_drop_port(subsystem, port);
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        bool came_by_it = controller->admin->port == port;
        LIST_EACH (queue, &controller->io_queues, struct nvme_queue, link)
            came_by_it |= queue->port == port;
        if (came_by_it)
            controller_cancel(controller);
    }
    await_dropped_hosts(subsystem);
    LIST_EACH (other, &subsystems, struct subsystem, link) {
        if (other->ports[port->index])
            return;
    }
    listener_close(port);
}

static bool finish_subsystem(struct retirement *retirement)
{
    struct subsystem *subsystem = leaver_of(retirement)->thing;
    if (!list_empty(&subsystem->controllers) ||
        grants_end_matching((struct grant_terms){.subsystem = subsystem}))
        return false;
    free(subsystem);
    return true;
}

void remove_subsystem(struct subsystem *subsystem)
{
    LIST_EACH (controller, &subsystem->controllers, struct controller, link)
        controller_cancel(controller);
    grants_end_matching((struct grant_terms){.subsystem = subsystem});
    for (uint32_t nsid = 1; nsid <= MAX_NSID; nsid++) {
        if (subsystem->namespaces[nsid])
            remove_namespace(subsystem, subsystem->namespaces[nsid]);
    }
    memset(subsystem->local_tenants, 0, sizeof(subsystem->local_tenants));
    LIST_EACH (host, &subsystem->hosts, struct allowed_host, link)
        remove_host(subsystem, host);
    remove_guests(subsystem);
    for (unsigned i = 0; i < MAX_PORTS; i++) {
        if (subsystem->ports[i])
            remove_listener(subsystem, subsystem->ports[i]);
    }
    list_remove(&subsystem->link);
    retire(subsystem, finish_subsystem);
}
