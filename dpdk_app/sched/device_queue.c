/* Whose command a device gets next. */
#include "dpdk_app/sched/device_depth.h"

enum { MAX_URGENT_COMMANDS = 4 }; /* of one tenant, from one core */

static struct device_on_core *here(const struct device *device, const struct lane_queue *queue)
{
    return (struct device_on_core *)&device->on_core[queue->dispatcher->core_index];
}

static unsigned tenant_number(const struct lane_queue *queue)
{
    return queue->tenant ? queue->tenant->number : 0;
}

static bool is_urgent(const struct device *device, const struct lane_queue *queue)
{
    return queue->lane == LANE_LATENCY &&
           here(device, queue)->urgent_counts[tenant_number(queue)] < MAX_URGENT_COMMANDS;
}

/* In the first of so many parts of the depth. A core may always have one command in flight. */
static bool has_room(const struct device *device, const struct lane_queue *queue, unsigned parts)
{
    uint64_t busy_cores = atomic_load_explicit(&device->busy_cores, memory_order_relaxed);
    uint64_t cost_bytes = here(device, queue)->cost_bytes;
    return cost_bytes < DEVICE_FULL_DEPTH_BYTES &&
           cost_bytes * __builtin_popcountll(busy_cores) * parts <
               device_depth_bytes(device, queue->dispatcher->now_ns);
}

/* The waiter whose turn it is may be short of the core's time, so it can hold back only half. */
bool device_admits(const struct device *device, const struct lane_queue *queue)
{
    const struct lane_queue *next = here(device, queue)->next;
    return is_urgent(device, queue) || has_room(device, queue, !next || next == queue ? 1 : 2);
}

/* A tenant that was idle has saved nothing, and no tenant is ahead by more than one command. */
static uint64_t start_of(const struct device_on_core *state, const struct lane_queue *queue)
{
    uint64_t lead = state->tenant_clocks[tenant_number(queue)] - state->clock;
    return state->clock + (lead <= (uint64_t)DEVICE_FULL_DEPTH_BYTES << WEIGHT_SHIFT ? lead : 0);
}

static void choose_next(struct device *device, struct device_on_core *state)
{
    state->next = NULL;
    LIST_EACH (queue, &state->waiters, struct lane_queue, device_link) {
        if (!state->next || clock_before(start_of(state, queue), start_of(state, state->next)))
            state->next = queue;
    }
    if (state->next && has_room(device, state->next, 1))
        flow_wake(&state->next->flow);
}

void device_stop_waiting(struct lane_queue *queue)
{
    struct device *device = queue->awaited_device;
    if (!device)
        return;
    queue->awaited_device = NULL;
    list_remove(&queue->device_link);
    choose_next(device, here(device, queue));
}

void device_await(struct device *device, struct lane_queue *queue)
{
    if (queue->awaited_device == device)
        return;
    device_stop_waiting(queue);
    queue->awaited_device = device;
    list_append(&here(device, queue)->waiters, &queue->device_link);
    choose_next(device, here(device, queue));
}

static uint64_t cost_of(const struct backend_io *io)
{
    return DEVICE_COMMAND_COST_BYTES + MIN(io->bytes, MAX_TRANSFER_BYTES);
}

static void note_user(struct device *device, const struct lane_queue *queue)
{
    uint64_t now_ns = queue->dispatcher->now_ns;
    if (!queue->tenant)
        return;
    if (queue->lane == LANE_LATENCY)
        atomic_store_explicit(&device->latency_until_ns, now_ns + LATENCY_ACTIVE_NS,
                              memory_order_relaxed);
    unsigned user = queue->tenant->number * LANE_COUNT + queue->lane;
    if (device->last_user != user) {
        device->last_user = user;
        device->contended_until_ns = device->last_used_ns + LATENCY_ACTIVE_NS;
    }
    atomic_store_explicit(&device->last_used_ns, now_ns, memory_order_relaxed);
}

void device_enter(struct device *device, struct request *request)
{
    struct lane_queue *queue = request->lane_queue;
    struct device_on_core *state = here(device, queue);
    note_user(device, queue);
    request->urgent = is_urgent(device, queue);
    request->ahead_bytes = device->cost_bytes;
    request->little_ahead =
        device->command_count <= (unsigned)__builtin_popcountll(device->busy_cores);
    if (request->urgent) {
        state->urgent_counts[tenant_number(queue)]++;
    } else {
        uint64_t cost_bytes = cost_of(&request->io);
        if (!state->cost_bytes)
            device->busy_cores |= UINT64_C(1) << queue->dispatcher->core_index;
        state->cost_bytes += cost_bytes;
        device->cost_bytes += cost_bytes;
        device->command_count++;
        state->clock = start_of(state, queue);
        state->tenant_clocks[tenant_number(queue)] =
            state->clock + weighted(cost_bytes, queue->flow.share->standing);
    }
}

void device_leave(struct device *device, struct request *request)
{
    const struct lane_queue *queue = request->lane_queue;
    struct device_on_core *state = here(device, queue);
    if (request->urgent) {
        state->urgent_counts[tenant_number(queue)]--;
    } else {
        state->cost_bytes -= cost_of(&request->io);
        device->cost_bytes -= cost_of(&request->io);
        device->command_count--;
        if (!state->cost_bytes)
            device->busy_cores &= ~(UINT64_C(1) << queue->dispatcher->core_index);
    }
    device_adapt(device, request, queue->dispatcher->now_ns);
    if (state->next && has_room(device, state->next, 1))
        flow_wake(&state->next->flow);
}
