/* Serves a local client's rings. Each command is copied before it is checked. */
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "dpdk_app/io/fusion.h"
#include "dpdk_app/nvme/commands.h"
#include "dpdk_app/pipeline/instances.h"
#include "dpdk_app/transport/shm/client.h"

/* Completing this much at a time lets the client refill its ring while we copy. */
#define BATCH_BYTES ((size_t)64 * KIB)
enum { WAKE_COST_BYTES = 16 * KIB, PREFETCH_COMMANDS = 16 };

/* Either ring is a claim: the tenant's lane is the best that it gets. */
static enum lane lane_of_ring(const struct local_client *client, enum lane ring)
{
    if (ring == LANE_THROUGHPUT)
        return ring;
    return pdu_stage_tenant_lane(core_pipelines[client->queue.io.core->index],
                                 client->queue.controller->tenant->number);
}

static bool is_full(const struct local_ring *ring)
{
    return ring->taken - ring->completed == RING_ENTRIES;
}

static bool has_command(const struct local_client *client, enum lane lane)
{
    const struct local_ring *ring = &client->rings[lane];
    if (is_full(ring) || client->queue.io.draining)
        return false;
    if (client->mediator.verdicts) {
        const struct verdict *verdict = mediator_peek(&client->mediator, lane, ring->taken);
        return verdict && verdict_is_due(&client->mediator, verdict, client->queue.io.core->now_ns);
    }
    return atomic_load_explicit(
               &client->header->rings[lane].commands[ring->taken % RING_ENTRIES].sequence,
               memory_order_acquire) == ring->taken + 1;
}

/* Returns the status that the kernel gave it, if any. */
static uint16_t copy_command(struct local_client *client, enum lane lane,
                             struct nvme_command *command)
{
    uint32_t taken = client->rings[lane].taken++;
    if (client->mediator.verdicts)
        return verdict_take(mediator_peek(&client->mediator, lane, taken), command);
    const union ring_command *slots = client->header->rings[lane].commands;
    *command = slots[taken % RING_ENTRIES].command;
    /* The compiler must not read the slot again in place of our copy. */
    atomic_signal_fence(memory_order_seq_cst);
    __builtin_prefetch(&slots[(taken + PREFETCH_COMMANDS) % RING_ENTRIES]);
    return NVME_SUCCESS;
}

static uint16_t find_data(const struct local_client *client, struct request *request)
{
    if (!request->data_bytes)
        return NVME_SUCCESS;
    if (client->mediator.verdicts && request->io.operation == IO_DISCARD) {
        request_set_data(request,
                         memcpy(request->slot, (uint8_t *)&request->command + MEDIATED_RANGE_OFFSET,
                                sizeof(struct nvme_dsm_range)));
        return NVME_SUCCESS;
    }
    if (request->command.sgl.type != REGION_SGL_TYPE)
        return REFUSE(NVME_SGL_TYPE_INVALID);
    return region_find_data(client->queue.io.region, request);
}

/* Returns about what the command will cost. */
static size_t take_command(struct lane_queue *lane, enum lane ring)
{
    struct local_client *client = client_of(lane->owner);
    struct request *request = request_take(lane->owner); /* there is one for each entry of a ring */
    request->lane_queue = lane;
    request->ring = ring;
    uint16_t status = copy_command(client, ring, &request->command);
    if (!status)
        status = command_parse_io(request);
    else if (fusion_concerns(request))
        (void)fusion_pair(request, status);
    status = status ?: find_data(client, request);
    if (status) {
        request_complete(request, status);
        return COMMAND_COST_BYTES;
    }
    request_admit(request);
    return MAX(request->data_bytes, COMMAND_COST_BYTES);
}

static unsigned take_commands(struct lane_queue *lane)
{
    unsigned count = 0;
    for (enum lane ring = 0; ring < LANE_COUNT; ring++) {
        for (size_t bytes = 0; bytes < BATCH_BYTES && has_command(client_of(lane->owner), ring) &&
                               lane_of_ring(client_of(lane->owner), ring) == lane->lane;
             count++)
            bytes += take_command(lane, ring);
    }
    return count;
}

static void complete_all(struct local_client *client, struct list *finished)
{
    LIST_EACH (request, finished, struct request, link) {
        struct local_ring *ring = &client->rings[request->ring];
        _Atomic uint64_t *slot =
            &client->header->rings[request->ring].completions[ring->completed++ % RING_ENTRIES];
        request_count(request);
        atomic_store_explicit(
            slot, ring_completion(ring->completed, request->command.cid, request->status),
            memory_order_release);
        request_free(request);
    }
}

/* Returns the cost. */
static size_t complete_and_wake(struct lane_queue *lane)
{
    struct local_client *client = client_of(lane->owner);
    /* A write that was dropped gets no status: its client must send it again, and not fail it. */
    if (list_empty(&lane->replies) || client->queue.io.cancelled)
        return 0;
    complete_all(client, &lane->replies);
    memcpy(&client->header->times, &client->queue.io.times, sizeof(client->queue.io.times));
    atomic_thread_fence(memory_order_seq_cst);
    if (!client->header->client_asleep || !atomic_exchange(&client->header->client_asleep, 0))
        return 0;
    (void)send(client->grant->socket_fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    return WAKE_COST_BYTES;
}

static size_t serve(struct sched_entity *entity, size_t budget_bytes)
{
    struct lane_queue *lane = CONTAINER_OF(entity, struct lane_queue, entity);
    struct local_client *client = client_of(lane->owner);
    size_t cost_bytes = 0, step_bytes = 1;
    while (step_bytes && cost_bytes < budget_bytes && !client->queue.io.cancelled) {
        unsigned taken = lane_queue_can_run(lane) ? 0 : take_commands(lane);
        step_bytes = lane_queue_run(lane, budget_bytes - cost_bytes);
        step_bytes = MAX(step_bytes, (size_t)taken * COMMAND_COST_BYTES) + complete_and_wake(lane);
        cost_bytes += step_bytes;
    }
    client->last_busy_ns = client->queue.io.core->now_ns;
    if (lane_queue_can_run(lane) && !client->queue.io.cancelled)
        entity_wake(entity);
    else
        list_remove(&entity->link);
    return region_add_faults(lane, cost_bytes);
}

static bool wake_entities(struct local_client *client)
{
    bool any = false;
    for (enum lane ring = 0; ring < LANE_COUNT; ring++) {
        if (has_command(client, ring)) {
            entity_wake(&client->queue.io.lanes[lane_of_ring(client, ring)].entity);
            any = true;
        }
    }
    return any;
}

/* No doorbell follows a guest's command, room in a full ring, or the end of a delay. */
static bool needs_polling(const struct local_client *client)
{
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        const struct local_ring *ring = &client->rings[lane];
        if (is_full(ring) ||
            (client->mediator.verdicts && mediator_peek(&client->mediator, lane, ring->taken)))
            return true;
    }
    return client->grant->terms.for_vm;
}

static bool poll_client(struct poller *poller, struct core *core)
{
    struct local_client *client = CONTAINER_OF(poller, struct local_client, poller);
    if (client->queue.io.cancelled)
        return false;
    if (wake_entities(client))
        return true;
    /* Dozing comes before the core sleeps, and it leaves idle clients out of the core's loop. */
    if (core->now_ns < client->last_busy_ns + core->spin_ns / 2 || needs_polling(client))
        return false;
    client->header->target_asleep = 1;
    atomic_thread_fence(memory_order_seq_cst);
    if (!wake_entities(client) && !needs_polling(client))
        list_remove(&poller->link);
    return false;
}

static void awaken(struct local_client *client)
{
    client->header->target_asleep = 0;
    client->last_busy_ns = monotonic_ns();
    list_append(&client->queue.io.core->pollers, &client->poller.link);
}

/* The eventfd is never read: the client shares it, and could make a read block. */
static void doorbell_rang(struct watcher *watcher, uint32_t events)
{
    (void)events;
    awaken(CONTAINER_OF(watcher, struct local_client, doorbell));
}

static bool arrive(struct io_queue *queue)
{
    struct local_client *client = client_of(queue);
    client->poller = (struct poller){.poll = poll_client, .expecting = true};
    client->doorbell.ready = doorbell_rang;
    awaken(client);
    return core_watch(queue->core, client->grant->doorbell_fd, EPOLLIN | EPOLLET,
                      &client->doorbell);
}

static void leave(struct io_queue *queue)
{
    core_unwatch(queue->core, client_of(queue)->grant->doorbell_fd);
    list_remove(&client_of(queue)->poller.link);
}

static bool hung_up(const struct io_queue *queue)
{
    return poll(&(struct pollfd){.fd = client_of(queue)->grant->socket_fd}, 1, 0) > 0;
}

const struct transport_ops ring_ops = {serve, arrive, NULL, leave, local_client_release, hung_up};
