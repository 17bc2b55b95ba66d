/* Whose command a device gets next. */
#include "dpdk_app/sched/device_depth.h"

enum { MAX_URGENT_COMMANDS = 4 };      /* of one tenant, from one core */
#define CONTENDED_NS (200 * NS_PER_MS) /* after another tenant's last command */

static struct device_on_core *here(struct device_load *device, const struct device_user *user)
{
    return &device->on_core[user->core->index];
}

static bool is_urgent(const struct device_on_core *state, const struct device_user *user)
{
    return user->lane == LANE_LATENCY &&
           state->tenants[user->tenant_number].urgent_count < MAX_URGENT_COMMANDS;
}

/* Whatever the depth, a core may have one command in flight. */
static bool has_depth(const struct device_on_core *state, uint64_t now_ns)
{
    uint64_t busy_cores = atomic_load_explicit(&state->device->busy_cores, memory_order_relaxed);
    const struct device_pace *pace = device_pace_in_force(state->device, now_ns);
    return state->cost_bytes < DEVICE_FULL_DEPTH_BYTES &&
           (!pace || device_pace_admits(pace, now_ns)) &&
           state->cost_bytes * __builtin_popcountll(busy_cores) <
               device_depth_bytes(state->device, now_ns);
}

/* A tenant that was idle has saved nothing, and no tenant is ahead by more than one command. */
static uint64_t start_of(const struct device_on_core *state, const struct device_user *user)
{
    uint64_t lead = state->tenants[user->tenant_number].clock - state->clock;
    return state->clock + (lead <= (uint64_t)DEVICE_FULL_DEPTH_BYTES << WEIGHT_SHIFT ? lead : 0);
}

/* A latency tenant that is attached counts as a user, however seldom it sends anything. */
static void note_user(struct device_load *device, const struct device_user *user)
{
    uint64_t now_ns = user->core->now_ns;
    if (!user->tenant_number)
        return;
    bool has_rival = latency_tenant_is_other(device->latency_tenant, user->tenant_number);
    if (has_rival || user->lane == LANE_LATENCY)
        atomic_store_explicit(&device->latency_until_ns, now_ns + LATENCY_ACTIVE_NS,
                              memory_order_relaxed);
    unsigned who = user->tenant_number * LANE_COUNT + user->lane;
    unsigned last_user = device->last_user;
    if (has_rival || last_user != who) {
        uint64_t lasts_ns = last_user / LANE_COUNT == user->tenant_number && !has_rival
                                ? LATENCY_ACTIVE_NS
                                : CONTENDED_NS;
        atomic_store_explicit(&device->last_user, who, memory_order_relaxed);
        atomic_store_explicit(&device->contended_until_ns,
                              (has_rival ? now_ns : device->last_used_ns) + lasts_ns,
                              memory_order_relaxed);
    }
    atomic_store_explicit(&device->last_used_ns, now_ns, memory_order_relaxed);
}

static void admit(struct device_on_core *state, struct device_command *command)
{
    struct device_load *device = state->device;
    const struct device_user *user = command->user;
    struct device_tenant *tenant = &state->tenants[user->tenant_number];
    command->urgent = is_urgent(state, user);
    command->ahead_bytes = device->cost_bytes;
    device->entered_bytes += device_cost_bytes(command);
    command->entered_bytes = device->entered_bytes;
    struct device_pace *pace = device_pace_in_force(device, user->core->now_ns);
    if (pace)
        device_pace_charge(pace, device_cost_bytes(command), command->urgent, user->core->now_ns);
    if (command->urgent) {
        tenant->urgent_count++;
        return;
    }
    uint64_t cost_bytes = device_cost_bytes(command);
    if (!state->cost_bytes)
        device->busy_cores |= UINT64_C(1) << user->core->index;
    state->cost_bytes += cost_bytes;
    device->cost_bytes += cost_bytes;
    device->command_count++;
    state->clock = start_of(state, user);
    tenant->clock = state->clock + weighted(cost_bytes, user->standing);
}

static struct device_backlog *backlog_of(struct device_on_core *state,
                                         const struct device_user *user)
{
    return &state->tenants[user->tenant_number].backlogs[user->lane];
}

bool device_enter(struct device_load *device, struct device_command *command)
{
    const struct device_user *user = command->user;
    struct device_on_core *state = here(device, user);
    struct device_backlog *backlog = backlog_of(state, user);
    note_user(device, user);
    if (is_urgent(state, user)
            ? !list_linked(&backlog->link)
            : list_empty(&state->backlogs) && has_depth(state, user->core->now_ns)) {
        admit(state, command);
        return true;
    }
    if (!list_linked(&backlog->link)) {
        list_init(&backlog->commands);
        list_append(&state->backlogs, &backlog->link);
        list_append(user->awaited_devices, &state->link);
    }
    list_append(&backlog->commands, &command->link);
    return false;
}

void device_withdraw(struct device_load *device, struct device_command *command)
{
    struct device_on_core *state = here(device, command->user);
    struct device_backlog *backlog = backlog_of(state, command->user);
    list_remove(&command->link);
    if (list_empty(&backlog->commands))
        list_remove(&backlog->link);
    if (list_empty(&state->backlogs))
        list_remove(&state->link);
}

static struct device_command *first_of(const struct list *backlog_link)
{
    const struct device_backlog *backlog = CONTAINER_OF(backlog_link, struct device_backlog, link);
    return CONTAINER_OF(backlog->commands.next, struct device_command, link);
}

/* A backlog that has become urgent is at the front; see device_leave. */
static struct device_command *choose_next(const struct device_on_core *state)
{
    struct device_command *best = first_of(state->backlogs.next);
    if (is_urgent(state, best->user))
        return best;
    if (!has_depth(state, best->user->core->now_ns))
        return NULL;
    LIST_EACH (backlog, &state->backlogs, struct device_backlog, link) {
        struct device_command *command = first_of(&backlog->link);
        if (clock_before(start_of(state, command->user), start_of(state, best->user)))
            best = command;
    }
    return best;
}

struct device_command *devices_admit_next(struct list *awaited_devices)
{
    LIST_EACH (state, awaited_devices, struct device_on_core, link) {
        struct device_command *command = choose_next(state);
        if (!command)
            continue;
        /* Devices take turns, and so do a tenant's lanes. */
        list_append(awaited_devices, &state->link);
        struct device_backlog *backlog = backlog_of(state, command->user);
        admit(state, command);
        if (!is_urgent(state, command->user))
            list_append(&state->backlogs, &backlog->link);
        device_withdraw(state->device, command);
        return command;
    }
    return NULL;
}

void device_leave(struct device_load *device, const struct device_command *command)
{
    const struct device_user *user = command->user;
    struct device_on_core *state = here(device, user);
    if (command->urgent) {
        state->tenants[user->tenant_number].urgent_count--;
        if (list_linked(&backlog_of(state, user)->link))
            list_prepend(&state->backlogs, &backlog_of(state, user)->link);
    } else {
        state->cost_bytes -= device_cost_bytes(command);
        device->cost_bytes -= device_cost_bytes(command);
        device->command_count--;
        if (!state->cost_bytes)
            device->busy_cores &= ~(UINT64_C(1) << user->core->index);
    }
    device_adapt(device, command, user->core);
}
