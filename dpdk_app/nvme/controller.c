#include "dpdk_app/nvme/controller.h"

#include <stdlib.h>
#include <string.h>

#include "dpdk_app/runtime/log.h"
#include "dpdk_app/transport/shm/grant.h"
#include "dpdk_app/nvme/connection_quota.h"

enum {
    EVENT_TYPE_NOTICE = 2,
    NOTICE_DISCOVERY = 0xf0,
    NO_TEMPERATURE_LIMIT = 0xffff,
};

static bool cntlid_in_use(const struct subsystem *subsystem, uint16_t cntlid)
{
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (controller->cntlid == cntlid)
            return true;
    }
    return false;
}

uint16_t controller_next_id(struct subsystem *subsystem)
{
    for (unsigned tried = subsystem->min_cntlid; tried <= subsystem->max_cntlid; tried++) {
        if (++subsystem->last_cntlid < subsystem->min_cntlid ||
            subsystem->last_cntlid > subsystem->max_cntlid)
            subsystem->last_cntlid = subsystem->min_cntlid;
        if (!cntlid_in_use(subsystem, subsystem->last_cntlid))
            return subsystem->last_cntlid;
    }
    log_line("refused a controller: %s has one for each ID from %u to %u", subsystem->nqn,
             subsystem->min_cntlid, subsystem->max_cntlid);
    return 0;
}

struct controller *controller_create(struct subsystem *subsystem, struct tenant *tenant,
                                     struct nvme_queue *admin, const struct nvme_connect_data *host)
{
    if (!room_admits(tenant, admin))
        return NULL;
    uint16_t cntlid = host->cntlid;
    if (!cntlid || cntlid == NVME_CNTLID_DYNAMIC)
        cntlid = controller_next_id(subsystem);
    else if (cntlid_in_use(subsystem, cntlid))
        cntlid = 0;
    struct controller *controller = cntlid ? calloc(1, sizeof(*controller)) : NULL;
    if (!controller)
        return NULL;
    if (tenant)
        tenant->controller_count++;
    room_take(tenant, admin);
    CONTROL_CORE->placed_queues++;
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
static bool suits_better(const struct core *core, const struct core *best, enum lane lane,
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
        best = suits_better(cores[i], best, lane, first) ? cores[i] : best;
    return best;
}

bool controller_add_queue(struct controller *controller, struct nvme_queue *queue)
{
    enum lane lane = controller->tenant->lane;
    struct core *core = queue->nearest_core ? queue->nearest_core(queue) : NULL;
    queue->placed_first = list_empty(&controller->io_queues);
    core = core ?: least_loaded_core(lane, queue->placed_first);
    if (!room_admits(controller->tenant, queue) ||
        !tenant_add_queue(controller->tenant, core->index))
        return false;
    room_take(controller->tenant, queue);
    if (controller->features.promised_queue_count)
        controller->features.promised_queue_count--;
    core->queue_counts[lane]++;
    core->first_queue_counts[lane] += queue->placed_first;
    core->placed_queues++;
    queue->core = core;
    queue->placed_lane = lane;
    queue->extension = controller->features.extension;
    list_append(&controller->io_queues, &queue->link);
    return true;
}

void queue_cancel(struct nvme_queue *queue)
{
    queue->cancelled = true;
    core_request_sweep(queue->core);
}

void controller_cancel_io_queues(struct controller *controller)
{
    LIST_EACH (queue, &controller->io_queues, struct nvme_queue, link) {
        if (!queue->cancelled)
            queue_cancel(queue);
    }
}

void controller_cancel(struct controller *controller)
{
    if (!controller->admin->cancelled)
        queue_cancel(controller->admin);
    controller_cancel_io_queues(controller);
}

/* Across a broken network, the hang-up that queue_may_write looks for may never arrive. */
void controller_supersede(struct controller *controller, const void *session_id)
{
    memcpy(controller->session_id, session_id, SESSION_ID_BYTES);
    if (memcmp(controller->session_id, (uint8_t[SESSION_ID_BYTES]){0}, SESSION_ID_BYTES) == 0)
        return;
    LIST_EACH (other, &controller->subsystem->controllers, struct controller, link) {
        if (other != controller && other->tenant == controller->tenant &&
            memcmp(other->session_id, controller->session_id, SESSION_ID_BYTES) == 0)
            controller_cancel(other);
    }
}

void controller_reset(struct controller *controller)
{
    controller_cancel_io_queues(controller);
    controller->status = 0;
    controller->write_through = false;
    controller->features = (struct controller_features){
        .io_queue_count = controller->tenant ? tenant_queue_limit(controller->tenant) : 0,
        .temperature_limits = {NO_TEMPERATURE_LIMIT, 0}};
    /* A host forgets its commands at a reset, so a completion now would be for a stranger. */
    while (controller->events.waiting_count)
        request_abandon(controller_take_event_request(controller, 0));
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
    room_give_back(controller->tenant, queue);
    if (queue->qid == 0) {
        controller_reset(controller);
        return;
    }
    list_remove(&queue->link);
    queue->core->queue_counts[queue->placed_lane]--;
    queue->core->first_queue_counts[queue->placed_lane] -= queue->placed_first;
    tenant_remove_queue(controller->tenant, queue->core->index);
    queue->controller = NULL;
}

bool queue_release(struct nvme_queue *queue)
{
    struct controller *controller = queue->controller;
    if (!controller)
        return true;
    if (!list_empty(&controller->io_queues))
        return false;
    if (controller->grant)
        grant_vacate(controller->grant);
    if (controller->tenant)
        controller->tenant->controller_count--;
    list_remove(&controller->link);
    free(controller);
    queue->controller = NULL;
    return true;
}

/*
 * A host hangs up before it sends its unfinished writes again elsewhere, but this core may not
 * have read that far, or may have been descheduled. So a write that would replace data stored
 * since its queue was last seen alive first asks the transport, while it holds the range. Asking
 * begins a new epoch, which makes it rare: only blocks written since then need it again.
 */
bool queue_may_write(struct nvme_queue *queue, const struct range_claim *claim)
{
    static struct {
        alignas(CACHE_LINE_BYTES) _Atomic uint64_t now;
    } epoch;
    const struct nvme_queue *admin = queue->controller->admin;
    if (queue->cancelled || admin->cancelled)
        return false;
    if (range_last_epoch(claim) >= queue->alive_epoch) {
        queue->alive_epoch = ++epoch.now;
        if (queue->hung_up(queue) || admin->hung_up(admin)) {
            queue_cancel(queue);
            return false;
        }
    }
    range_stamp(claim, epoch.now);
    return true;
}

struct request *controller_take_event_request(struct controller *controller, unsigned position)
{
    struct controller_events *events = &controller->events;
    struct request *request = events->waiting[position];
    events->waiting[position] = events->waiting[--events->waiting_count];
    return request;
}

void controller_deliver_event(struct controller *controller)
{
    struct controller_events *events = &controller->events;
    bool discovery = controller_is_discovery(controller);
    uint32_t event = discovery ? EVENT_DISCOVERY_CHANGED : EVENT_NAMESPACES_CHANGED;
    if (!events->pending || events->masked || !events->waiting_count ||
        !(controller->features.async_events & event) || controller->admin->cancelled)
        return;
    events->pending = false;
    events->masked = true;
    struct request *request = controller_take_event_request(controller, 0);
    request->result =
        EVENT_TYPE_NOTICE | (discovery ? NVME_LOG_DISCOVERY << 16 | NOTICE_DISCOVERY << 8
                                       : NVME_LOG_CHANGED_NAMESPACES << 16);
    request_complete(request, NVME_SUCCESS);
}

void controllers_notify(struct subsystem *subsystem, uint32_t nsid)
{
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        controller->events.changed_namespaces[nsid / 64] |= UINT64_C(1) << nsid % 64;
        controller->events.pending = true;
        controller_deliver_event(controller);
    }
}
