/* Requests of a capped tenant wait here. A queue holds one reservation, so queues take turns. */
#include "dpdk_app/io/dispatch.h"

/* Releasing each request at its own moment would cost a turn and a send for each. */
#define TICK_NS NS_PER_MS

static void reserve_first(struct lane_queue *queue)
{
    const struct request *request = CONTAINER_OF(queue->throttled.next, struct request, link);
    bool moves_data = request->io.operation == IO_READ || request->io.operation == IO_WRITE;
    queue->throttled_until_ns = budget_reserve(
        &queue->tenant->budget, moves_data ? request->data_bytes : DATALESS_COMMAND_BYTES,
        queue->dispatcher->core->now_ns);
}

static bool release_due(struct lane_queue *queue)
{
    bool any = false;
    while (queue->throttled_until_ns <= queue->dispatcher->core->now_ns) {
        struct request *request = CONTAINER_OF(queue->throttled.next, struct request, link);
        list_remove(&request->link);
        counter_add(&queue->entity.share->account.times->throttled_ns,
                    queue->dispatcher->core->now_ns - request->arrived_ns);
        request_proceed(request);
        any = true;
        if (list_empty(&queue->throttled)) {
            list_remove(&queue->throttle_link);
            break;
        }
        reserve_first(queue);
    }
    return any;
}

void throttle_admit(struct request *request)
{
    struct lane_queue *queue = request->lane_queue;
    bool first = list_empty(&queue->throttled);
    request_set_state(request, REQUEST_NEEDS_BUDGET);
    list_append(&queue->throttled, &request->link);
    if (!first)
        return;
    list_append(&queue->dispatcher->throttled, &queue->throttle_link);
    reserve_first(queue);
    release_due(queue);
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

void dispatcher_reserve_again(struct dispatcher *dispatcher, const struct tenant *tenant)
{
    LIST_EACH (queue, &dispatcher->throttled, struct lane_queue, throttle_link) {
        if (queue->tenant == tenant)
            reserve_first(queue);
    }
}
