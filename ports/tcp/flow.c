/* A flow's life, and its bytes. */
#include <errno.h>
#include <rte_hash.h>
#include <sys/mman.h>

#include "ports/tcp/endpoint.h"

static uint8_t *buffers_of(const struct endpoint *endpoint, const struct tcp_flow *flow)
{
    return endpoint->buffers + (size_t)(flow - endpoint->flows) * 2 * FLOW_BUFFER_BYTES;
}

/* On any stack. The answer may be stale, so the owner checks the key again. */
struct tcp_flow *flow_find(const struct endpoint *endpoint, const struct flow_key *key)
{
    void *flow;
    return rte_hash_lookup_data(endpoint->by_key, key, &flow) >= 0 ? flow : NULL;
}

void flow_give_up_key(struct endpoint *endpoint, const struct tcp_flow *flow)
{
    if (flow_find(endpoint, &flow->key) == flow)
        rte_hash_free_key_with_position(endpoint->by_key,
                                        rte_hash_del_key(endpoint->by_key, &flow->key));
}

struct tcp_flow *flow_open(struct endpoint *endpoint, const struct flow_key *key, bool dials)
{
    struct stack *home = endpoint->stacks;
    if (list_empty(&endpoint->free_flows) && endpoint->made_count < MAX_FLOWS)
        list_append(&endpoint->free_flows, &endpoint->flows[endpoint->made_count++].link);
    struct tcp_flow *flow = LIST_FRONT(&endpoint->free_flows, struct tcp_flow, link);
    if (!flow || flow_find(endpoint, key))
        return NULL;
    struct smoltcp_socket *socket = smoltcp.socket_create(
        home->interface, key, dials, buffers_of(endpoint, flow), FLOW_BUFFER_BYTES);
    if (!socket || rte_hash_add_key_data(endpoint->by_key, key, flow) != 0) {
        smoltcp.socket_destroy(socket);
        return NULL;
    }
    flow->key = *key;
    flow->socket = socket;
    flow->status = (struct tcp_status){TCP_OPENING};
    flow->lane = LANE_THROUGHPUT;
    flow->opened_ns = home->outlet.now_ns;
    flow->departed_peers = endpoint->port->departed_peers;
    flow->last_hop = (struct rte_ether_addr){0};
    flow->peer_left = flow->is_over = flow->routed = flow->has_buffered = false;
    endpoint->flow_count++;
    if (!dials) {
        list_append(&endpoint->opening, &flow->opening_link);
        endpoint->opening_count++;
    }
    flow_join(flow, home);
    return flow;
}

static void end_opening(struct endpoint *endpoint, struct tcp_flow *flow)
{
    endpoint->opening_count -= list_linked(&flow->opening_link);
    list_remove(&flow->opening_link);
}

void flow_release(struct tcp_flow *flow)
{
    struct stack *stack = flow->owner;
    struct endpoint *endpoint = stack->endpoint;
    if (list_linked(&flow->opening_link)) {
        endpoint->abandoned_handshakes++;
    } else {
        smoltcp.close(flow->socket, true);
        flow_output(flow, FLOW_BUFFER_BYTES);
        stack_flush(stack);
    }
    end_opening(endpoint, flow);
    flow_leave(flow);
    flow_give_up_key(endpoint, flow);
    smoltcp.socket_destroy(flow->socket);
    if (flow->has_buffered)
        (void)madvise(buffers_of(endpoint, flow), (size_t)2 * FLOW_BUFFER_BYTES, MADV_DONTNEED);
    flow->socket = flow->user = NULL;
    endpoint->flow_count--;
    list_append(&endpoint->free_flows, &flow->link);
}

void flow_leave(struct tcp_flow *flow)
{
    list_remove(&flow->link);
    list_remove(&flow->due_link);
    flow_stop_timer(flow);
    flow->owner = NULL;
}

void flow_join(struct tcp_flow *flow, struct stack *stack)
{
    list_append(&stack->flows, &flow->link);
    flow->owner = stack;
    stack->departed_peers = MIN(stack->departed_peers, flow->departed_peers);
    flow_make_due(flow);
}

void flow_make_due(struct tcp_flow *flow)
{
    if (!list_linked(&flow->due_link))
        list_append(&flow->owner->due[flow->lane], &flow->due_link);
}

void flow_report(struct tcp_flow *flow)
{
    struct endpoint *endpoint = flow->owner->endpoint;
    flow->status = smoltcp.status(flow->socket);
    if (flow->status.phase == TCP_OPENING)
        return;
    if (list_linked(&flow->opening_link) && flow->status.phase == TCP_CLOSED) {
        flow_release(flow);
        return;
    }
    if (!flow->has_buffered) {
        flow->has_buffered = true;
        end_opening(endpoint, flow);
    }
    if (flow->status.phase != TCP_OPEN)
        flow->peer_left = true;
    if (flow->status.phase == TCP_CLOSED)
        flow->is_over = true;
    if (endpoint->hooks->changed)
        endpoint->hooks->changed(flow);
}

ssize_t flow_receive(struct tcp_flow *flow, const struct iovec plan[2])
{
    if (flow->status.phase == TCP_CLOSED)
        return -ECONNRESET;
    if (!flow->status.readable_bytes)
        return flow->status.phase == TCP_PEER_CLOSED ? -ECONNRESET : 0;
    size_t bytes = smoltcp.read(flow->socket, plan, 2);
    flow->status.readable_bytes -= bytes;
    flow_make_due(flow); /* its window has opened */
    return (ssize_t)bytes;
}

ssize_t flow_send(struct tcp_flow *flow, const struct iovec *pieces, unsigned count)
{
    if (flow->status.phase == TCP_CLOSED)
        return -ECONNRESET;
    size_t bytes = smoltcp.write(flow->socket, pieces, count);
    if (!bytes)
        return 0;
    flow->status.room_bytes -= bytes;
    /* With room for its headers, but not for all that an earlier call may have left. */
    flow_output(flow, bytes + bytes / 8 + KIB);
    stack_flush(flow->owner);
    return (ssize_t)bytes;
}

void flow_end_output(struct tcp_flow *flow)
{
    smoltcp.close(flow->socket, false);
    flow_make_due(flow);
}
