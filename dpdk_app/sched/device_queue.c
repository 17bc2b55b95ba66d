/* Whose command a device gets next. */
#include "dpdk_app/sched/device_depth.h"

enum { MAX_URGENT_COMMANDS = 4 }; /* of one tenant, from one core */

void device_load_init(struct device_load *device)
{
    for (unsigned core = 0; core < core_count; core++)
        list_init(&device->on_core[core].waiters);
}

static struct device_on_core *here(const struct device_load *device, const struct device_user *user)
{
    return (struct device_on_core *)&device->on_core[user->core->index];
}

static bool is_urgent(const struct device_load *device, const struct device_user *user)
{
    return user->lane == LANE_LATENCY &&
           here(device, user)->urgent_counts[user->tenant_number] < MAX_URGENT_COMMANDS;
}

/* In the first of so many parts of the depth. A core may always have one command in flight. */
static bool has_depth(const struct device_load *device, const struct device_user *user,
                      unsigned parts)
{
    uint64_t busy_cores = atomic_load_explicit(&device->busy_cores, memory_order_relaxed);
    uint64_t cost_bytes = here(device, user)->cost_bytes;
    return cost_bytes < DEVICE_FULL_DEPTH_BYTES &&
           cost_bytes * __builtin_popcountll(busy_cores) * parts <
               device_depth_bytes(device, user->core->now_ns);
}

/* The waiter whose turn it is may be short of the core's time, so it can hold back only half. */
bool device_admits(const struct device_load *device, const struct device_user *user)
{
    const struct device_user *next = here(device, user)->next;
    return is_urgent(device, user) || has_depth(device, user, !next || next == user ? 1 : 2);
}

/* A tenant that was idle has saved nothing, and no tenant is ahead by more than one command. */
static uint64_t start_of(const struct device_on_core *state, const struct device_user *user)
{
    uint64_t lead = state->tenant_clocks[user->tenant_number] - state->clock;
    return state->clock + (lead <= (uint64_t)DEVICE_FULL_DEPTH_BYTES << WEIGHT_SHIFT ? lead : 0);
}

static void choose_next(struct device_load *device, struct device_on_core *state)
{
    state->next = NULL;
    LIST_EACH (user, &state->waiters, struct device_user, link) {
        if (!state->next || clock_before(start_of(state, user), start_of(state, state->next)))
            state->next = user;
    }
    if (state->next && has_depth(device, state->next, 1))
        entity_wake(state->next->entity);
}

void device_stop_waiting(struct device_user *user)
{
    struct device_load *device = user->awaited;
    if (!device)
        return;
    user->awaited = NULL;
    list_remove(&user->link);
    choose_next(device, here(device, user));
}

void device_await(struct device_load *device, struct device_user *user)
{
    if (user->awaited == device)
        return;
    device_stop_waiting(user);
    user->awaited = device;
    list_append(&here(device, user)->waiters, &user->link);
    choose_next(device, here(device, user));
}

static uint64_t cost_of(const struct device_command *command)
{
    return DEVICE_COMMAND_COST_BYTES + MIN(command->bytes, MAX_TRANSFER_BYTES);
}

static void note_user(struct device_load *device, const struct device_user *user)
{
    uint64_t now_ns = user->core->now_ns;
    if (!user->tenant_number)
        return;
    if (user->lane == LANE_LATENCY)
        atomic_store_explicit(&device->latency_until_ns, now_ns + LATENCY_ACTIVE_NS,
                              memory_order_relaxed);
    unsigned who = user->tenant_number * LANE_COUNT + user->lane;
    if (device->last_user != who) {
        device->last_user = who;
        device->contended_until_ns = device->last_used_ns + LATENCY_ACTIVE_NS;
    }
    atomic_store_explicit(&device->last_used_ns, now_ns, memory_order_relaxed);
}

void device_enter(struct device_load *device, const struct device_user *user,
                  struct device_command *command)
{
    struct device_on_core *state = here(device, user);
    note_user(device, user);
    command->urgent = is_urgent(device, user);
    command->ahead_bytes = device->cost_bytes;
    command->little_ahead =
        device->command_count <= (unsigned)__builtin_popcountll(device->busy_cores);
    if (command->urgent) {
        state->urgent_counts[user->tenant_number]++;
    } else {
        uint64_t cost_bytes = cost_of(command);
        if (!state->cost_bytes)
            device->busy_cores |= UINT64_C(1) << user->core->index;
        state->cost_bytes += cost_bytes;
        device->cost_bytes += cost_bytes;
        device->command_count++;
        state->clock = start_of(state, user);
        state->tenant_clocks[user->tenant_number] =
            state->clock + weighted(cost_bytes, user->entity->share->standing);
    }
}

void device_leave(struct device_load *device, const struct device_user *user,
                  const struct device_command *command)
{
    struct device_on_core *state = here(device, user);
    if (command->urgent) {
        state->urgent_counts[user->tenant_number]--;
    } else {
        state->cost_bytes -= cost_of(command);
        device->cost_bytes -= cost_of(command);
        device->command_count--;
        if (!state->cost_bytes)
            device->busy_cores &= ~(UINT64_C(1) << user->core->index);
    }
    device_adapt(device, command, user->core);
    if (state->next && has_depth(device, state->next, 1))
        entity_wake(state->next->entity);
}
