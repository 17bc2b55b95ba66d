#include "dpdk_app/transport/vhost/ring.h"

#include <poll.h>
#include <sys/epoll.h>

#include "common/memory.h"
#include "dpdk_app/io/region.h"
#include "dpdk_app/pipeline/instances.h"
#include "dpdk_app/transport/vhost/interrupts.h"

/* The misses of a batch overlap, and the guest refills its ring while we copy. */
enum { BATCH_REQUESTS = 16 };
enum { COPY_SLICE_BYTES = 64 * KIB, INTERRUPT_COST_BYTES = 16 * KIB, PIECE_COST_BYTES = 128 };

static struct vhost_ring *ring_of(const struct io_queue *queue)
{
    return CONTAINER_OF(queue, struct vhost_ring, queue.io);
}

static struct block_request *own_of(struct vhost_ring *ring, const struct request *request)
{
    return &ring->block_requests[request - ring->requests];
}

static struct lane_queue *tenant_lane(struct vhost_ring *ring)
{
    struct io_queue *queue = &ring->queue.io;
    return &queue->lanes[pdu_stage_tenant_lane(core_pipelines[queue->core->index],
                                               queue->tenant->number)];
}

static bool takes_new(const struct vhost_ring *ring)
{
    return !ring->is_stopping && !ring->queue.io.draining;
}

static bool can_take(const struct vhost_ring *ring)
{
    const struct virtqueue *virtqueue = &ring->virtqueue;
    return ring->queue.io.pool.taken_count < MAX_QUEUE_ENTRIES &&
           (virtqueue->replay_count || (takes_new(ring) && virtqueue_has_new(virtqueue)));
}

/* ---- A turn. Each of these returns its cost ---- */

static size_t take_requests(struct vhost_ring *ring, struct lane_queue *lane, size_t budget_bytes)
{
    struct virtqueue *virtqueue = &ring->virtqueue;
    uint16_t heads[BATCH_REQUESTS];
    struct request *requests[BATCH_REQUESTS];
    unsigned room = MAX_QUEUE_ENTRIES - lane->owner->pool.taken_count;
    room = MIN(room, (budget_bytes + NVME_PAGE_BYTES - 1) / NVME_PAGE_BYTES);
    unsigned count = virtqueue_take(virtqueue, heads, MIN(room, BATCH_REQUESTS), takes_new(ring));
    size_t cost_bytes = 0;
    for (unsigned i = 0; i < count; i++) {
        struct block_request *own = own_of(ring, requests[i] = request_take(lane->owner));
        requests[i]->lane_queue = lane;
        if (!virtqueue_read_chain(virtqueue, own->head = heads[i], &own->chain))
            return COMMAND_COST_BYTES;
        __builtin_prefetch(own->chain.pieces->iov_base);
        cost_bytes += MAX(COMMAND_COST_BYTES, (size_t)own->chain.count * PIECE_COST_BYTES);
    }
    for (unsigned i = 0; i < count && !virtqueue->fault; i++) {
        if (block_open(own_of(ring, requests[i])))
            block_start(ring->disk, own_of(ring, requests[i]), requests[i]);
        else
            virtqueue->fault = "a request has no header, or no byte for its status";
    }
    return cost_bytes;
}

static void finish(struct vhost_ring *ring, struct request *request)
{
    struct block_request *own = own_of(ring, request);
    struct lane_queue *lane = request->lane_queue;
    enum block_outcome outcome = block_finish(own, request);
    if (outcome == BLOCK_DISK_IS_AWAY) {
        io_queue_cancel(lane->owner);
        return;
    }
    request_count(request);
    request_free(request);
    if (outcome == BLOCK_ANSWERED) {
        virtqueue_use(&ring->virtqueue, own->head, own->written_bytes);
        return;
    }
    request = request_take(lane->owner); /* the same one, as it was freed last */
    request->lane_queue = lane;
    block_start(ring->disk, own, request);
}

static size_t fetch_staged(struct vhost_ring *ring, struct request *request)
{
    struct iovec piece = io_data_from(&request->data, request->moved_bytes);
    piece.iov_len =
        MIN(piece.iov_len, MIN(request->data_bytes - request->moved_bytes, COPY_SLICE_BYTES));
    if (!request->status)
        block_copy(own_of(ring, request), piece, false);
    request->moved_bytes += piece.iov_len;
    if (request->moved_bytes == request->data_bytes) {
        request_set_state(request, REQUEST_NEEDS_DATA);
        request_data_arrived(request);
    }
    return piece.iov_len;
}

static size_t deliver_staged(struct vhost_ring *ring, struct request *request)
{
    struct iovec piece = request_borrow_data(
        request, MIN(request->data_bytes - request->moved_bytes, COPY_SLICE_BYTES));
    block_copy(own_of(ring, request), piece, true);
    dispatcher_return_borrowed(request->lane_queue->dispatcher);
    request->moved_bytes += piece.iov_len;
    if (request->moved_bytes == request->data_bytes)
        finish(ring, request);
    return MAX(piece.iov_len, COMMAND_COST_BYTES);
}

static size_t answer(struct vhost_ring *ring, struct lane_queue *lane)
{
    size_t cost_bytes = 0;
    if (!list_empty(&lane->sending))
        cost_bytes += deliver_staged(ring, LIST_FRONT(&lane->sending, struct request, link));
    LIST_EACH (request, &lane->replies, struct request, link) {
        /* A write that was dropped gets no status: it stays in the journal, to be done again. */
        if (lane->owner->cancelled || ring->virtqueue.memory->is_lost)
            break;
        if (request->state != REQUEST_NEEDS_R2T)
            finish(ring, request);
        else if (cost_bytes < COPY_SLICE_BYTES)
            cost_bytes += fetch_staged(ring, request);
    }
    if (!virtqueue_publish(&ring->virtqueue) || ring->call_fd < 0)
        return cost_bytes;
    interrupt_send(lane->owner->core, ring->call_fd);
    return cost_bytes + INTERRUPT_COST_BYTES;
}

static bool may_go_on(struct vhost_ring *ring)
{
    if (ring->virtqueue.memory->is_lost)
        ring->virtqueue.fault = "its memory has shrunk, or has no pages left";
    if (ring->virtqueue.fault)
        io_queue_cancel(&ring->queue.io);
    return !ring->queue.io.cancelled;
}

static void awaken(struct vhost_ring *ring)
{
    struct core *core = ring->queue.io.core;
    ring->last_busy_ns = core->now_ns;
    if (list_linked(&ring->poller.link))
        return;
    ring->last_busy_ns = monotonic_ns();
    virtqueue_ask_for_kicks(&ring->virtqueue, false);
    core_add_poller(core, &ring->poller);
}

static size_t serve(struct sched_entity *entity, size_t budget_bytes)
{
    struct lane_queue *lane = CONTAINER_OF(entity, struct lane_queue, entity);
    struct vhost_ring *ring = ring_of(lane->owner);
    bool is_tenants = lane == tenant_lane(ring);
    size_t cost_bytes = 0, step_bytes = 1;
    while (step_bytes && cost_bytes < budget_bytes && may_go_on(ring)) {
        size_t taking_bytes = is_tenants && !lane_queue_can_run(lane)
                                  ? take_requests(ring, lane, budget_bytes - cost_bytes)
                                  : 0;
        step_bytes = lane_queue_run(lane, budget_bytes - cost_bytes);
        step_bytes = MAX(step_bytes, taking_bytes) + answer(ring, lane);
        cost_bytes += step_bytes;
    }
    awaken(ring);
    if (may_go_on(ring) &&
        (lane_queue_can_run(lane) || !list_empty(&lane->replies) || !list_empty(&lane->sending)))
        entity_wake(entity);
    else
        list_remove(&entity->link);
    return region_add_faults(lane, cost_bytes);
}

/* ---- Polling while busy, and sleeping on the kick when idle ---- */

static bool poll_ring(struct poller *poller, struct core *core)
{
    struct vhost_ring *ring = CONTAINER_OF(poller, struct vhost_ring, poller);
    if (!may_go_on(ring))
        return false;
    if (can_take(ring)) {
        entity_wake(&tenant_lane(ring)->entity);
        return true;
    }
    if (ring->is_stopping && !ring->queue.io.pool.taken_count) {
        ring->has_stopped = true;
        io_queue_close(&ring->queue.io);
        return true;
    }
    if (core->now_ns < ring->last_busy_ns + core->spin_ns / 2)
        return false;
    virtqueue_ask_for_kicks(&ring->virtqueue, true);
    if (can_take(ring))
        virtqueue_ask_for_kicks(&ring->virtqueue, false);
    else
        list_remove(&poller->link);
    return false;
}

/* The eventfd is never read: its owner could make a read block. */
static void kicked(struct watcher *watcher, uint32_t events)
{
    (void)events;
    awaken(CONTAINER_OF(watcher, struct vhost_ring, kick));
}

/* ---- Its life ---- */

static bool arrive(struct io_queue *queue)
{
    struct vhost_ring *ring = ring_of(queue);
    ring->poller = (struct poller){.poll = poll_ring, .expecting = true};
    ring->kick.ready = kicked;
    queue->lanes[LANE_THROUGHPUT].entity.has_cheap_turns = ring->disk->is_memory;
    awaken(ring);
    /* An earlier target may have died before it could send one. */
    if (ring->call_fd >= 0)
        interrupt_send(queue->core, ring->call_fd);
    return core_watch(queue->core, ring->kick_fd, EPOLLIN | EPOLLET, &ring->kick);
}

static void leave(struct io_queue *queue)
{
    struct vhost_ring *ring = ring_of(queue);
    core_unwatch(queue->core, ring->kick_fd);
    list_remove(&ring->poller.link);
    virtqueue_ask_for_kicks(&ring->virtqueue, true);
}

static void release(struct io_queue *queue)
{
    struct vhost_ring *ring = ring_of(queue);
    queue_closed(&ring->queue);
    ring->ended(ring);
    ring_destroy(ring);
}

static bool hung_up(const struct io_queue *queue)
{
    return poll(&(struct pollfd){.fd = ring_of(queue)->socket_fd}, 1, 0) > 0;
}

struct vhost_ring *ring_create(void)
{
    static const struct transport_ops ops = {serve, arrive, NULL, leave, release, hung_up};
    struct vhost_ring *ring = memory_reserve(sizeof(*ring));
    if (!ring || !buffer_pool_init(&ring->buffers)) {
        memory_release(ring, sizeof(*ring));
        return NULL;
    }
    ring->queue.io.own_buffers = &ring->buffers;
    io_queue_init(&ring->queue.io, &ops,
                  (struct request_pool){ring->requests, *ring->slots, MAX_CAPSULE_DATA_BYTES,
                                        MAX_QUEUE_ENTRIES});
    return ring;
}

void ring_destroy(struct vhost_ring *ring)
{
    buffer_pool_destroy(&ring->buffers);
    memory_release(ring, sizeof(*ring));
}

static void begin_stopping(struct core *core, void *argument)
{
    (void)core;
    struct vhost_ring *ring = argument;
    ring->is_stopping = true;
    if (!ring->queue.io.closing)
        awaken(ring);
}

void ring_ask_to_stop(struct vhost_ring *ring)
{
    core_call(ring->queue.io.home, begin_stopping, ring);
}
