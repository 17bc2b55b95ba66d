/*
 * Requests wait here for their volume's caps, and then for their tenant's. A queue holds one
 * reservation in each budget, so queues take turns, and no volume waits for another's cap.
 */
#include "dpdk_app/io/dispatch.h"

/* Releasing each request at its own moment would cost a turn and a send for each. */
#define TICK_NS NS_PER_MS

/* Two for the volume, two for its base, and last the tenant's, so that no burst follows that. */
enum { TENANT_STEP = 4 };

static struct budget *budget_at(const struct request *request, unsigned step)
{
    struct volume *volume = request->io.volume;
    if (step == TENANT_STEP)
        return &request->lane_queue->tenant->budget;
    if (!volume || !io_moves_data(&request->io) || (step >= 2 && !(volume = volume->base)))
        return NULL;
    return &volume->budgets[step % 2 ? CAP_BOTH : (enum cap_kind)request->io.operation];
}

static uint64_t now_ns_of(const struct request *request)
{
    return request->lane_queue->dispatcher->core->now_ns;
}

static void reserve(struct request *request)
{
    request->throttle.due_ns =
        budget_reserve(request->throttle.budget,
                       io_moves_data(&request->io) ? request->data_bytes : DATALESS_COMMAND_BYTES,
                       now_ns_of(request));
}

/* False if it need not wait. */
static bool await_budget(struct request *request)
{
    struct lane_queue *queue = request->lane_queue;
    list_init(&request->throttle.followers);
    LIST_EACH (first, &queue->throttled, struct request, link) {
        if (first->throttle.budget == request->throttle.budget) {
            list_append(&first->throttle.followers, &request->link);
            return true;
        }
    }
    reserve(request);
    if (request->throttle.due_ns <= now_ns_of(request))
        return false;
    if (list_empty(&queue->throttled))
        list_append(&queue->dispatcher->throttled, &queue->throttle_link);
    list_append(&queue->throttled, &request->link);
    return true;
}

static void go_on(struct request *request, unsigned step)
{
    for (; step <= TENANT_STEP; step++) {
        request->throttle.step = step;
        request->throttle.budget = budget_at(request, step);
        if (request->throttle.budget && budget_is_capped(request->throttle.budget) &&
            await_budget(request))
            return;
    }
    counter_add(&request->lane_queue->entity.share->account.times->throttled_ns,
                now_ns_of(request) - request->arrived_ns);
    request_proceed(request);
}

/* Returns the follower that has taken its place, if any. */
static struct request *step_aside(struct request *request)
{
    struct list *followers = &request->throttle.followers;
    struct request *next = LIST_FRONT(followers, struct request, link);
    if (next) {
        list_prepend(&request->link, &next->link);
        list_link_between(followers, &next->throttle.followers, followers->next);
        list_remove(followers);
        reserve(next);
    }
    list_remove(&request->link);
    if (list_empty(&request->lane_queue->throttled))
        list_remove(&request->lane_queue->throttle_link);
    return next;
}

void throttle_admit(struct request *request)
{
    request_set_state(request, REQUEST_NEEDS_BUDGET);
    go_on(request, 0);
}

void throttle_forget_volume(struct request *request)
{
    if (request->state == REQUEST_NEEDS_BUDGET && request->throttle.step != TENANT_STEP) {
        step_aside(request);
        go_on(request, TENANT_STEP);
    }
}

static bool release_due(struct lane_queue *queue)
{
    bool any = false;
    LIST_EACH (first, &queue->throttled, struct request, link) {
        for (struct request *request = first, *next;
             request && request->throttle.due_ns <= now_ns_of(request); request = next) {
            next = step_aside(request);
            go_on(request, request->throttle.step + 1);
            any = true;
        }
    }
    return any;
}

bool throttle_poll(struct dispatcher *dispatcher)
{
    if (list_empty(&dispatcher->throttled) || dispatcher->core->now_ns < dispatcher->next_tick_ns)
        return false;
    dispatcher->next_tick_ns = dispatcher->core->now_ns + TICK_NS;
    /* The first takes most of what a tick has earned, so each is first in turn. */
    list_append(&dispatcher->throttled, dispatcher->throttled.next);
    bool any = false;
    LIST_EACH (queue, &dispatcher->throttled, struct lane_queue, throttle_link)
        any |= release_due(queue);
    return any;
}

void dispatcher_reserve_again(struct dispatcher *dispatcher, const struct budget *budget)
{
    LIST_EACH (queue, &dispatcher->throttled, struct lane_queue, throttle_link) {
        LIST_EACH (first, &queue->throttled, struct request, link) {
            if (first->throttle.budget == budget)
                reserve(first);
        }
    }
}
