#include "dpdk_app/io/queue.h"

#include "dpdk_app/io/piece.h"

static void settle_lane(struct lane_queue *lane, struct dispatcher *dispatcher,
                        struct tenant *tenant)
{
    struct tenant_on_core *here = tenant ? &tenant->on_core[dispatcher->core->index] : NULL;
    unsigned number = tenant ? tenant->number : 0;
    lane->dispatcher = dispatcher;
    lane->tenant = tenant;
    lane->entity.share = scheduler_share(&dispatcher->scheduler, number, lane->lane);
    lane->entity.share->account.times = here ? &here->times[lane->lane] : NULL;
    if (tenant)
        lane->entity.share->standing = &tenant->standing;
    lane->device_user =
        (struct device_user){dispatcher->core, lane->lane, number, lane->entity.share->standing,
                             &dispatcher->awaited_devices};
}

static void settle(struct io_queue *queue, struct core *core)
{
    queue->core = core;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        settle_lane(&queue->lanes[lane], dispatchers[core->index], queue->tenant);
}

void io_queue_init(struct io_queue *queue, const struct transport_ops *ops,
                   struct request_pool pool)
{
    queue->ops = ops;
    queue->home = CONTROL_CORE;
    queue->pool = pool;
    list_init(&queue->pool.free);
    for (unsigned number = 0; number < LANE_COUNT; number++) {
        struct lane_queue *lane = &queue->lanes[number];
        lane->lane = number;
        lane->owner = queue;
        lane->entity.serve = ops->serve;
        list_init(&lane->throttled);
        list_init(&lane->needing_buffers);
        list_init(&lane->runnable);
        list_init(&lane->replies);
        list_init(&lane->sending);
    }
    settle(queue, CONTROL_CORE);
}

static void arrive(struct message *message, struct core *core)
{
    struct io_queue *queue = CONTAINER_OF(message, struct io_queue, message);
    settle(queue, core);
    list_append(&dispatchers[core->index]->queues, &queue->core_link);
    if (!queue->ops->arrive(queue) || queue->cancelled)
        io_queue_close(queue);
}

static void post(struct io_queue *queue, struct core *core,
                 void (*deliver)(struct message *, struct core *))
{
    queue->message.deliver = deliver;
    core_post(core, &queue->message);
}

void io_queue_go_home(struct io_queue *queue)
{
    if (list_linked(&queue->core_link))
        list_append(&dispatchers[queue->core->index]->leaving, &queue->core_link);
    else if (queue->home == queue->core)
        arrive(&queue->message, queue->core);
    else
        post(queue, queue->home, arrive);
}

void io_queue_close(struct io_queue *queue)
{
    if (queue->closing)
        return;
    queue->cancelled = queue->closing = true;
    if (queue->ops->stop)
        queue->ops->stop(queue);
    for (unsigned i = 0; queue->pool.taken_count && i < queue->pool.made_count; i++)
        piece_withdraw(&queue->pool.requests[i]);
    list_append(&dispatchers[queue->core->index]->leaving, &queue->core_link);
}

void io_queue_cancel(struct io_queue *queue)
{
    if (atomic_exchange(&queue->cancelled, true))
        return;
    dispatchers[queue->home->index]->sweep_due = true;
    core_wake(queue->home);
}

void io_queues_sweep(struct dispatcher *dispatcher)
{
    if (!dispatcher->sweep_due || !atomic_exchange(&dispatcher->sweep_due, false))
        return;
    LIST_EACH (queue, &dispatcher->queues, struct io_queue, core_link) {
        if (queue->cancelled)
            io_queue_close(queue);
    }
}

static void end(struct message *message, struct core *core)
{
    struct io_queue *queue = CONTAINER_OF(message, struct io_queue, message);
    queue->tenant = NULL;
    settle(queue, core);
    queue->ops->release(queue);
}

void io_queues_depart(struct dispatcher *dispatcher)
{
    LIST_EACH (queue, &dispatcher->leaving, struct io_queue, core_link) {
        unsigned in_flight = 0;
        for (unsigned lane = 0; lane < LANE_COUNT; lane++)
            in_flight += lane_queue_withdraw(&queue->lanes[lane]);
        if (in_flight)
            continue;
        list_remove(&queue->core_link);
        queue->ops->leave(queue);
        for (unsigned i = 0; queue->closing && i < queue->pool.made_count; i++)
            request_release_buffer(&queue->pool.requests[i]);
        post(queue, queue->closing ? CONTROL_CORE : queue->home, queue->closing ? end : arrive);
    }
}

void io_queues_drain(struct dispatcher *dispatcher)
{
    LIST_EACH (queue, &dispatcher->queues, struct io_queue, core_link) {
        queue->draining = true;
        if (!queue->pool.taken_count &&
            !(queue->ops->holds_answers && queue->ops->holds_answers(queue)))
            queue->drained = true;
    }
}

/* The request keeps its place in line, and ends at the next step that sees its status. */
static bool evict(struct request *request, uint16_t status)
{
    if (request->state == REQUEST_IN_BACKEND)
        return false;
    piece_withdraw(request);
    request->io.volume = NULL;
    if (request->state == REQUEST_SENDING && !request_data(request))
        request_complete(request, status);
    else if (request->state < REQUEST_SENDING && request->command.nsid != NVME_NSID_ALL)
        request->status = status;
    /* A closing queue has left the throttle, and must not join it again. */
    if (!request->queue->closing)
        throttle_forget_volume(request);
    if (request->state == REQUEST_RUNNABLE)
        entity_wake(&request->lane_queue->entity);
    if (request->state == REQUEST_NEEDS_BUFFER) {
        request->lane_queue->waiters_differ = true;
        lane_queue_offer_buffers(request->lane_queue);
    }
    return true;
}

static bool evict_from(struct list *queues, const struct volume *volume, uint16_t status)
{
    bool clear = true;
    LIST_EACH (queue, queues, struct io_queue, core_link) {
        for (unsigned i = 0; queue->pool.taken_count && i < queue->pool.made_count; i++) {
            struct request *request = &queue->pool.requests[i];
            if (request->state != REQUEST_FREE && request->io.volume == volume)
                clear &= evict(request, status);
        }
    }
    return clear;
}

/* Between two steps, a core knows of a volume only through its requests. */
bool io_queues_evict(struct dispatcher *dispatcher, const struct volume *volume, uint16_t status)
{
    bool clear = evict_from(&dispatcher->queues, volume, status);
    return evict_from(&dispatcher->leaving, volume, status) && clear;
}

static bool is_among(const struct admitted_hosts *hosts, const uint8_t *host_id)
{
    for (unsigned i = 0; host_id && i < hosts->count; i++) {
        if (memcmp(hosts->ids[i], host_id, NVME_HOST_ID_BYTES) == 0)
            return true;
    }
    return false;
}

static bool preempt_on(struct io_queue *queue, const struct volume *volume, bool begins)
{
    const uint16_t aborted = REFUSE(NVME_ABORTED_BY_PREEMPTION);
    bool clear = true;
    for (unsigned i = 0; queue->pool.taken_count && i < queue->pool.made_count; i++) {
        struct request *request = &queue->pool.requests[i];
        if (request->state == REQUEST_FREE || request->state >= REQUEST_SENDING ||
            request->io.volume != volume || request->kind->execute)
            continue;
        if (begins && !evict(request, aborted))
            request->status = aborted;
        clear &= request->state != REQUEST_IN_BACKEND || request->status != aborted;
    }
    return clear;
}

bool io_queues_preempt(struct dispatcher *dispatcher, const struct volume *volume,
                       const struct admitted_hosts *hosts, bool begins)
{
    struct list *lists[] = {&dispatcher->queues, &dispatcher->leaving};
    bool clear = true;
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        LIST_EACH (queue, lists[i], struct io_queue, core_link) {
            if (is_among(hosts, queue->host_id))
                clear &= preempt_on(queue, volume, begins);
        }
    }
    return clear;
}
