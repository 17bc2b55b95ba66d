/* A timer for each flow, in a binary heap. Its root is at index 1, and index 0 means none. */
#include "ports/tcp/endpoint.h"

static void place(struct stack *stack, struct tcp_flow *flow, unsigned index)
{
    stack->timers[index] = flow;
    flow->timer_index = index;
}

/* Puts the flow where it belongs, starting from an empty place. */
static void settle(struct stack *stack, struct tcp_flow *flow, unsigned index)
{
    struct tcp_flow **timers = stack->timers;
    for (; index > 1 && timers[index / 2]->timer_ns > flow->timer_ns; index /= 2)
        place(stack, timers[index / 2], index);
    for (unsigned child; (child = 2 * index) <= stack->timer_count; index = child) {
        child +=
            child < stack->timer_count && timers[child + 1]->timer_ns < timers[child]->timer_ns;
        if (timers[child]->timer_ns >= flow->timer_ns)
            break;
        place(stack, timers[child], index);
    }
    place(stack, flow, index);
}

void flow_wake_by(struct tcp_flow *flow, uint64_t due_ns)
{
    struct stack *stack = flow->owner;
    if (due_ns >= (flow->timer_index ? flow->timer_ns : UINT64_MAX))
        return;
    flow->timer_ns = due_ns;
    settle(stack, flow, flow->timer_index ?: ++stack->timer_count);
}

void flow_stop_timer(struct tcp_flow *flow)
{
    struct stack *stack = flow->owner;
    if (!flow->timer_index)
        return;
    struct tcp_flow *last = stack->timers[stack->timer_count--];
    if (last != flow)
        settle(stack, last, flow->timer_index);
    flow->timer_index = 0;
}

uint64_t stack_next_timer_ns(const struct stack *stack)
{
    return stack->timer_count ? stack->timers[1]->timer_ns : UINT64_MAX;
}
