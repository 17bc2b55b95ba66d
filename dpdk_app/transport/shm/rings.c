/* Serves a local client's rings. Each command is copied before it is checked. */
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "dpdk_app/transport/shm/client.h"
#include "dpdk_app/nvme/io_command.h"
#include "dpdk_app/pipeline/pdu_stage.h"

/* Completing this much at a time lets the client refill its ring while we copy. */
#define BATCH_BYTES ((size_t)64 * KIB)
enum { WAKE_COST_BYTES = 16 * KIB, PREFETCH_COMMANDS = 16 };

/* Either ring is a claim: the tenant's lane is the best that it gets. */
static enum lane lane_of_ring(const struct local_client *client, enum lane ring)
{
    if (ring == LANE_THROUGHPUT)
        return ring;
    return pdu_stage_tenant_lane(client->queue.core->pipeline,
                                 client->queue.controller->tenant->number);
}

static bool is_full(const struct local_ring *ring)
{
    return ring->taken - ring->completed == RING_ENTRIES;
}

static bool has_command(const struct local_client *client, enum lane lane)
{
    const struct local_ring *ring = &client->rings[lane];
    if (is_full(ring) || client->queue.draining)
        return false;
    if (client->mediator.verdicts) {
        const struct verdict *verdict = mediator_peek(&client->mediator, lane, ring->taken);
        return verdict && verdict_is_due(&client->mediator, verdict, client->queue.core->now_ns);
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
        request->data = memcpy(request->slot, (uint8_t *)&request->command + MEDIATED_RANGE_OFFSET,
                               sizeof(struct nvme_dsm_range));
        return NVME_SUCCESS;
    }
    if (request->command.sgl.type != REGION_SGL_TYPE)
        return REFUSE(NVME_SGL_TYPE_INVALID);
    return grant_find_data(client->grant, request);
}

/* Returns about what the command will cost. */
static size_t take_command(struct local_lane *lane, enum lane ring_lane)
{
    struct local_client *client = lane->client;
    struct local_ring *ring = &client->rings[ring_lane];
    struct request *request = LIST_FRONT(&ring->free_requests, struct request, link)
                                  ?: &ring->requests[ring->made_requests++];
    list_remove(&request->link);
    *request = (struct request){.queue = &client->queue,
                                .lane_queue = &lane->queue,
                                .slot = client->range_lists[ring_lane][request - ring->requests]};
    uint16_t status = copy_command(client, ring_lane, &request->command);
    status = status ?: io_command_parse(request);
    status = status ?: find_data(client, request);
    if (status) {
        request_complete(request, status);
        return COMMAND_COST_BYTES;
    }
    request_admit(request);
    return MAX(request->data_bytes, COMMAND_COST_BYTES);
}

static unsigned take_commands(struct local_lane *lane)
{
    unsigned count = 0;
    for (enum lane ring = 0; ring < LANE_COUNT; ring++) {
        for (size_t bytes = 0; bytes < BATCH_BYTES && has_command(lane->client, ring) &&
                               lane_of_ring(lane->client, ring) == lane->queue.lane;
             count++)
            bytes += take_command(lane, ring);
    }
    return count;
}

static void complete_all(struct local_client *client, struct list *finished)
{
    LIST_EACH (request, finished, struct request, link) {
        enum lane lane = request >= client->rings[1].requests;
        struct local_ring *ring = &client->rings[lane];
        _Atomic uint64_t *slot =
            &client->header->rings[lane].completions[ring->completed++ % RING_ENTRIES];
        request_count(request);
        atomic_store_explicit(
            slot, ring_completion(ring->completed, request->command.cid, request->status),
            memory_order_release);
        request->state = REQUEST_FREE;
        list_prepend(&ring->free_requests, &request->link);
    }
}

/* Returns the cost. */
static size_t complete_and_wake(struct local_lane *lane)
{
    struct local_client *client = lane->client;
    /* A write that was dropped gets no status: its client must send it again, and not fail it. */
    if (list_empty(&lane->queue.replies) || client->queue.cancelled)
        return 0;
    complete_all(client, &lane->queue.replies);
    memcpy(&client->header->times, &client->queue.times, sizeof(client->queue.times));
    atomic_thread_fence(memory_order_seq_cst);
    if (!client->header->client_asleep || !atomic_exchange(&client->header->client_asleep, 0))
        return 0;
    (void)send(client->grant->socket_fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    return WAKE_COST_BYTES;
}

static size_t serve(struct flow *flow, size_t budget_bytes)
{
    struct local_lane *lane = CONTAINER_OF(flow, struct local_lane, queue.flow);
    struct local_client *client = lane->client;
    size_t cost_bytes = 0, step_bytes = 1;
    while (step_bytes && cost_bytes < budget_bytes && !client->queue.cancelled) {
        unsigned taken = lane_queue_can_run(&lane->queue) ? 0 : take_commands(lane);
        step_bytes = lane_queue_run(&lane->queue, budget_bytes - cost_bytes);
        step_bytes = MAX(step_bytes, (size_t)taken * COMMAND_COST_BYTES) + complete_and_wake(lane);
        cost_bytes += step_bytes;
    }
    client->last_busy_ns = client->queue.core->now_ns;
    if (lane_queue_can_run(&lane->queue) && !client->queue.cancelled)
        flow_wake(flow);
    else
        list_remove(&flow->link);
    return cost_bytes;
}

static bool wake_flows(struct local_client *client)
{
    bool any = false;
    for (enum lane ring = 0; ring < LANE_COUNT; ring++) {
        if (has_command(client, ring)) {
            flow_wake(&client->lanes[lane_of_ring(client, ring)].queue.flow);
            any = true;
        }
    }
    return any;
}

/* The region stays mapped until every operation that names it has ended. */
static void depart(struct local_client *client, struct core *core)
{
    unsigned in_flight = 0;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        in_flight += lane_queue_withdraw(&client->lanes[lane].queue);
    if (in_flight)
        return;
    core_unwatch(core, client->grant->doorbell_fd);
    list_remove(&client->poller.link);
    list_remove(&client->core_link);
    client->message.deliver = local_client_free;
    core_post(CONTROL_CORE, &client->message);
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
    if (client->queue.cancelled) {
        depart(client, core);
        return false;
    }
    if (wake_flows(client))
        return true;
    /* Dozing comes before the core sleeps, and it leaves idle clients out of the core's loop. */
    if (core->now_ns < client->last_busy_ns + core->spin_ns / 2 || needs_polling(client))
        return false;
    client->header->target_asleep = 1;
    atomic_thread_fence(memory_order_seq_cst);
    if (!wake_flows(client) && !needs_polling(client))
        list_remove(&poller->link);
    return false;
}

static void awaken(struct local_client *client)
{
    client->header->target_asleep = 0;
    client->last_busy_ns = monotonic_ns();
    list_append(&client->queue.core->pollers, &client->poller.link);
}

/* The eventfd is never read: the client shares it, and could make a read block. */
static void doorbell_rang(struct watcher *watcher, uint32_t events)
{
    (void)events;
    awaken(CONTAINER_OF(watcher, struct local_client, doorbell));
}

void local_clients_sweep(struct core *core)
{
    LIST_EACH (client, &core->local_clients, struct local_client, core_link) {
        if (client->queue.cancelled)
            awaken(client);
    }
}

void local_clients_drain(struct core *core)
{
    LIST_EACH (client, &core->local_clients, struct local_client, core_link) {
        bool answered = true;
        for (enum lane lane = 0; lane < LANE_COUNT; lane++)
            answered &= client->rings[lane].taken == client->rings[lane].completed;
        client->queue.draining = true;
        client->queue.drained = answered;
    }
}

void local_client_arrive(struct message *message, struct core *core)
{
    struct local_client *client = CONTAINER_OF(message, struct local_client, message);
    struct tenant *tenant = client->queue.controller->tenant;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct lane_queue *queue = &client->lanes[lane].queue;
        lane_queue_init(queue, lane);
        lane_queue_settle(queue, &core->dispatcher, &core->scheduler, tenant);
        queue->flow.serve = serve;
        client->lanes[lane].client = client;
        list_init(&client->rings[lane].free_requests);
    }
    client->poller = (struct poller){.poll = poll_client, .expecting = true};
    client->doorbell.ready = doorbell_rang;
    list_append(&core->local_clients, &client->core_link);
    if (!core_watch(core, client->grant->doorbell_fd, EPOLLIN | EPOLLET, &client->doorbell))
        client->queue.cancelled = true;
    awaken(client);
}
