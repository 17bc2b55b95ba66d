#include "dpdk_app/nvme/controller.h"

#include <stdlib.h>
#include <string.h>

#include "dpdk_app/io/fence.h"
#include "dpdk_app/nvme/attachments.h"
#include "dpdk_app/nvme/connection_quota.h"
#include "dpdk_app/nvme/events.h"
#include "dpdk_app/nvme/local_session.h"
#include "dpdk_app/runtime/log.h"

enum { NO_TEMPERATURE_LIMIT = 0xffff };

/* Linux gives up on a command after 30 s, and then connects again. */
#define DOUBTFUL_SILENCE_NS (20 * NS_PER_SECOND)

struct core_load core_loads[MAX_CORES];

static bool cntlid_in_use(const struct subsystem *subsystem, uint16_t cntlid)
{
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (controller->cntlid == cntlid)
            return true;
    }
    return false;
}

/* The targets that share a subsystem divide its IDs by their seats. */
static void find_id_range(const struct subsystem *subsystem, unsigned *first, unsigned *last)
{
    unsigned share = (subsystem->max_cntlid - subsystem->min_cntlid + 1U) / MAX_SHARING_TARGETS;
    bool divides = subsystem->has_seat && share;
    *first = subsystem->min_cntlid + (divides ? subsystem->seat * share : 0);
    *last = divides ? *first + share - 1 : subsystem->max_cntlid;
}

bool controller_id_is_ours(const struct subsystem *subsystem, uint16_t cntlid)
{
    unsigned first, last;
    find_id_range(subsystem, &first, &last);
    return cntlid >= first && cntlid <= last;
}

uint16_t controller_next_id(struct subsystem *subsystem)
{
    unsigned first, last;
    find_id_range(subsystem, &first, &last);
    for (unsigned tried = first; tried <= last; tried++) {
        if (++subsystem->last_cntlid < first || subsystem->last_cntlid > last)
            subsystem->last_cntlid = first;
        if (!cntlid_in_use(subsystem, subsystem->last_cntlid))
            return subsystem->last_cntlid;
    }
    log_line("refused a controller: %s has one for each ID from %u to %u", subsystem->nqn, first,
             last);
    return 0;
}

struct controller *controller_create(struct subsystem *subsystem, struct tenant *tenant,
                                     struct nvme_queue *admin, const struct nvme_connect_data *host)
{
    if (!quota_admits(tenant, admin))
        return NULL;
    uint16_t cntlid = host->cntlid;
    if (!cntlid || cntlid == NVME_CNTLID_DYNAMIC)
        cntlid = controller_next_id(subsystem);
    else if (cntlid_in_use(subsystem, cntlid) || !controller_id_is_ours(subsystem, cntlid))
        cntlid = 0;
    struct controller *controller = cntlid ? calloc(1, sizeof(*controller)) : NULL;
    if (!controller)
        return NULL;
    if (tenant)
        tenant->controller_count++;
    quota_take(tenant, admin);
    core_loads[0].placed_count++;
    EACH_NAMESPACE (entry, subsystem)
        controller->has_cache |= entry->volume->write_cache;
    controller->cntlid = cntlid;
    controller->subsystem = subsystem;
    controller->tenant = tenant;
    controller->admin = admin;
    controller->path = "tcp";
    memcpy(controller->host_id, host->host_id, sizeof(controller->host_id));
    memcpy(controller->host_nqn, host->host_nqn, strlen(host->host_nqn) + 1);
    list_init(&controller->io_queues);
    list_append(&subsystem->controllers, &controller->link);
    controller_reset(controller);
    return controller;
}

/*
 * The fewest queues of that lane decide. Hosts favour their first queue, so next those keep apart,
 * and the others leave room for them. Last, the fewest queues in all.
 */
static bool suits_better(const struct core_load *core, const struct core_load *best, enum lane lane,
                         bool first)
{
    if (core->queue_counts[lane] != best->queue_counts[lane])
        return core->queue_counts[lane] < best->queue_counts[lane];
    if (core->first_queue_counts[lane] != best->first_queue_counts[lane])
        return first == (core->first_queue_counts[lane] < best->first_queue_counts[lane]);
    return core->queue_counts[!lane] < best->queue_counts[!lane];
}

static struct core *least_loaded_core(enum lane lane, bool first)
{
    struct core *best = cores[1];
    for (unsigned i = 2; i < core_count; i++)
        best =
            suits_better(&core_loads[i], &core_loads[best->index], lane, first) ? cores[i] : best;
    return best;
}

bool controller_add_queue(struct controller *controller, struct nvme_queue *queue)
{
    enum lane lane = controller->tenant->lane;
    struct core *core =
        queue->io.ops->nearest_core ? queue->io.ops->nearest_core(&queue->io) : NULL;
    queue->placed_first = list_empty(&controller->io_queues);
    core = core ?: least_loaded_core(lane, queue->placed_first);
    if (!quota_admits(controller->tenant, queue))
        return false;
    controller->tenant->on_core[core->index].queue_count++;
    tenant_check_backlog(controller->tenant);
    quota_take(controller->tenant, queue);
    if (controller->features.promised_queue_count)
        controller->features.promised_queue_count--;
    struct core_load *load = &core_loads[core->index];
    load->queue_counts[lane]++;
    load->first_queue_counts[lane] += queue->placed_first;
    load->placed_count++;
    queue->io.home = core;
    queue->io.tenant = controller->tenant;
    queue->io.admin = &controller->admin->io;
    /* A local client is no registrant. What it gave as its identifier was only a token. */
    static const uint8_t nobody[NVME_HOST_ID_BYTES];
    queue->io.host_id = controller->session ? nobody : controller->host_id;
    queue->io.region = controller->session ? &controller->session->region : NULL;
    queue->placed_lane = lane;
    queue->extension = controller->features.extension;
    list_append(&controller->io_queues, &queue->link);
    attachments_changed();
    return true;
}

void controller_cancel_io_queues(struct controller *controller)
{
    LIST_EACH (queue, &controller->io_queues, struct nvme_queue, link)
        io_queue_cancel(&queue->io);
}

void controller_cancel(struct controller *controller)
{
    io_queue_cancel(&controller->admin->io);
    controller_cancel_io_queues(controller);
}

static bool names_session(const struct controller *controller)
{
    return memcmp(controller->session_id, (uint8_t[SESSION_ID_BYTES]){0}, SESSION_ID_BYTES) != 0;
}

bool controller_has_session(const struct controller *controller)
{
    return names_session(controller) || controller->session || !controller->admin->listener;
}

/* Across a broken network, the hang-up that the fence looks for may never arrive. */
void controller_supersede(struct controller *controller, const void *session_id)
{
    memcpy(controller->session_id, session_id, SESSION_ID_BYTES);
    if (!names_session(controller))
        return;
    LIST_EACH (other, &controller->subsystem->controllers, struct controller, link) {
        if (other != controller && other->tenant == controller->tenant &&
            memcmp(other->session_id, controller->session_id, SESSION_ID_BYTES) == 0)
            controller_cancel(other);
    }
}

void controller_doubt_predecessors(const struct controller *controller)
{
    LIST_EACH (other, &controller->subsystem->controllers, struct controller, link) {
        if (CONTROL_CORE->now_ns < other->heard_ns + DOUBTFUL_SILENCE_NS ||
            strcmp(other->host_nqn, controller->host_nqn) != 0 ||
            memcmp(other->host_id, controller->host_id, sizeof(other->host_id)) != 0 ||
            names_session(other) ||
            !IN6_ARE_ADDR_EQUAL(&other->admin->peer_address, &controller->admin->peer_address))
            continue;
        LIST_EACH (queue, &other->io_queues, struct nvme_queue, link)
            fence_doubt(&queue->io);
    }
}

unsigned controller_queue_limit(const struct controller *controller)
{
    double drain_s = 0;
    EACH_NAMESPACE (entry, controller->subsystem) {
        for (unsigned kind = 0; kind < CAP_KINDS; kind++)
            drain_s = MAX(drain_s, caps_queue_drain_s(budget_caps(&entry->volume->budgets[kind])));
    }
    return tenant_queue_limit(controller->tenant, drain_s);
}

void controller_reset(struct controller *controller)
{
    controller_cancel_io_queues(controller);
    controller->status = 0;
    controller->write_through = !controller->has_cache;
    controller->features = (struct controller_features){
        .io_queue_count = controller->tenant ? controller_queue_limit(controller) : 0,
        .temperature_limits = {NO_TEMPERATURE_LIMIT, 0}};
    /* A host forgets its commands at a reset, so a completion now would be taken for another's. */
    while (controller->events.waiting_count)
        request_free(controller_take_event_request(controller, 0));
    controller->events = (struct controller_events){0};
}

bool controller_keep_alive_expired(const struct controller *controller, uint64_t now_ns)
{
    /* The grace is under half the timeout: Linux gives up, and resends writes, at one and a half.
     */
    uint64_t timeout_ns = controller->keep_alive_ms * NS_PER_MS;
    return timeout_ns && now_ns > controller->heard_ns + timeout_ns + timeout_ns / 4;
}

void queue_closed(struct nvme_queue *queue)
{
    struct controller *controller = queue->controller;
    if (!controller)
        return;
    quota_give_back(controller->tenant, queue);
    if (queue->qid == 0) {
        controller_reset(controller);
        return;
    }
    list_remove(&queue->link);
    struct core_load *load = &core_loads[queue->io.home->index];
    load->queue_counts[queue->placed_lane]--;
    load->first_queue_counts[queue->placed_lane] -= queue->placed_first;
    controller->tenant->on_core[queue->io.home->index].queue_count--;
    queue->controller = NULL;
    attachments_changed();
}

bool queue_release(struct nvme_queue *queue)
{
    struct controller *controller = queue->controller;
    if (!controller)
        return true;
    if (!list_empty(&controller->io_queues))
        return false;
    if (controller->session)
        controller->session->vacated(controller->session);
    if (controller->tenant)
        controller->tenant->controller_count--;
    list_remove(&controller->link);
    free(controller->discovery_view);
    free(controller);
    queue->controller = NULL;
    return true;
}
