/* From the port's frames to their flows, the latency lane's first. Nothing here is trusted. */
#include <rte_ring.h>
#include <string.h>

#include "ports/tcp/endpoint.h"

enum { FRAME_COST_BYTES = 512, BURSTS_PER_POLL = 4, TIMERS_PER_POLL = 32 };

static void hand_over(struct stack *from, struct stack *to, struct rte_ring *ring,
                      struct rte_mbuf *frame)
{
    if (rte_ring_enqueue(ring, frame) != 0)
        raw_port_drop(from->endpoint->port, frame, PORT_OVERFLOWED);
    else if (to != from)
        from->endpoint->hooks->wake(to);
}

/* A frame for a flow that is between two stacks waits at home. */
static void pass_to_flow(struct stack *from, struct rte_mbuf *frame, const struct tcp_flow *flow,
                         enum lane lane)
{
    struct stack *to = flow->owner ?: from->endpoint->stacks;
    frame->hash.usr = flow - from->endpoint->flows;
    hand_over(from, to, to->arrivals[lane], frame);
}

static bool is_for_us(const struct endpoint *endpoint, const struct rte_mbuf *frame,
                      const struct frame_facts *facts)
{
    const struct rte_ether_hdr *header = rte_pktmbuf_mtod(frame, const struct rte_ether_hdr *);
    if (facts->kind == FRAME_FOREIGN || facts->vlan != endpoint->vlan ||
        !rte_is_unicast_ether_addr(&header->src_addr))
        return false;
    bool to_our_mac = rte_is_same_ether_addr(&header->dst_addr, &endpoint->port->mac);
    if (facts->kind == FRAME_NEIGHBOUR)
        return to_our_mac || rte_is_multicast_ether_addr(&header->dst_addr);
    return to_our_mac && endpoint_has_address(endpoint, &facts->key.local);
}

/* The fence against stale writes must know of a hang-up before the flow's owner gets to it. */
static void note_farewell(struct tcp_flow *flow, const struct rte_mbuf *frame,
                          const struct frame_facts *facts)
{
    if (facts->tcp->tcp_flags & (RTE_TCP_FIN_FLAG | RTE_TCP_RST_FLAG) &&
        ntohl(facts->tcp->sent_seq) - flow->awaited_sequence <= FLOW_BUFFER_BYTES &&
        frame_sum_is_right(frame, facts))
        flow->peer_left = true;
}

static void steer(struct stack *stack, struct rte_mbuf *frame)
{
    struct endpoint *endpoint = stack->endpoint;
    struct frame_facts facts;
    frame_read(frame, &facts);
    int lane = FRAME_DISCARDED;
    if (facts.kind != FRAME_MALFORMED && is_for_us(endpoint, frame, &facts))
        lane = endpoint->hooks->classify(stack, frame, false);
    if (lane == FRAME_DISCARDED) {
        raw_port_drop(endpoint->port, frame,
                      facts.kind == FRAME_MALFORMED ? PORT_MALFORMED : PORT_FOREIGN);
        return;
    }
    struct tcp_flow *flow = facts.kind == FRAME_TCP ? flow_find(endpoint, &facts.key) : NULL;
    if (!flow) {
        hand_over(stack, endpoint->stacks, endpoint->unmatched, frame);
        return;
    }
    if (flow->hearer != stack)
        flow->hearer = stack;
    note_farewell(flow, frame, &facts);
    pass_to_flow(stack, frame, flow, lane);
}

unsigned stack_take_in(struct stack *stack)
{
    struct rte_mbuf *frames[PORT_BURST_FRAMES];
    /* What finds no room here is better left in the port. */
    if (stack->receive_queue == NO_QUEUE ||
        rte_ring_free_count(stack->arrivals[LANE_THROUGHPUT]) < PORT_BURST_FRAMES)
        return 0;
    unsigned count = raw_port_receive(stack->endpoint->port, stack->receive_queue, frames);
    for (unsigned i = 0; i < count; i++)
        steer(stack, frames[i]);
    return count;
}

static const struct rte_ether_addr *source_of(const struct rte_mbuf *frame)
{
    return &rte_pktmbuf_mtod(frame, const struct rte_ether_hdr *)->src_addr;
}

static void feed(struct tcp_flow *flow, const struct rte_mbuf *frame,
                 const struct frame_facts *facts)
{
    struct stack *stack = flow->owner;
    /* Its frames come from somewhere new, as when one router takes over from another. */
    if (!rte_is_same_ether_addr(source_of(frame), &flow->last_hop)) {
        if (!rte_is_zero_ether_addr(&flow->last_hop))
            flow->next_hop = *source_of(frame);
        flow->last_hop = *source_of(frame);
    }
    smoltcp.input(stack->interface, flow->socket, facts->packet, facts->packet_bytes,
                  stack_outlet(stack, flow, false, flow->routed ? KIB : 0));
    /* Not until the next poll, so that a reply can carry the acknowledgement. */
    flow_make_due(flow);
    flow_report(flow);
}

static bool is_call(const struct frame_facts *facts)
{
    unsigned kind_flags = RTE_TCP_SYN_FLAG | RTE_TCP_ACK_FLAG | RTE_TCP_RST_FLAG | RTE_TCP_FIN_FLAG;
    return facts->tcp && (facts->tcp->tcp_flags & kind_flags) == RTE_TCP_SYN_FLAG;
}

static bool replaces(const struct frame_facts *facts, const struct tcp_flow *flow)
{
    return flow->is_over && is_call(facts);
}

static void take_flows_frame(struct stack *stack, struct rte_mbuf *frame, enum lane lane)
{
    struct endpoint *endpoint = stack->endpoint;
    struct tcp_flow *flow = &endpoint->flows[frame->hash.usr];
    struct frame_facts facts;
    frame_read(frame, &facts);
    bool is_new = replaces(&facts, flow);
    if (!is_new && flow->owner != stack && flow_find(endpoint, &facts.key) == flow) {
        pass_to_flow(stack, frame, flow, lane);
    } else if (is_new || flow->owner != stack ||
               memcmp(&flow->key, &facts.key, sizeof(facts.key)) != 0) {
        hand_over(stack, endpoint->stacks, endpoint->unmatched, frame);
    } else if (!frame_sum_is_right(frame, &facts)) {
        raw_port_drop(endpoint->port, frame, PORT_MALFORMED);
    } else {
        feed(flow, frame, &facts);
        rte_pktmbuf_free(frame);
    }
}

/* A flood of calls pushes out its own oldest. */
static void accept_call(struct stack *home, const struct rte_mbuf *frame,
                        const struct frame_facts *facts)
{
    struct endpoint *endpoint = home->endpoint;
    if (endpoint->opening_count == MAX_HALF_OPEN_FLOWS)
        flow_release(LIST_FRONT(&endpoint->opening, struct tcp_flow, opening_link));
    struct tcp_flow *flow = flow_open(endpoint, &facts->key, false);
    if (!flow)
        return;
    flow->hearer = NULL;
    flow->routed = endpoint_is_on_link(endpoint, &facts->key.remote);
    flow->next_hop = *source_of(frame);
    feed(flow, frame, facts);
}

static void answer_unmatched(struct stack *home, struct rte_mbuf *frame, struct frame_facts *facts)
{
    const struct endpoint_hooks *hooks = home->endpoint->hooks;
    if (facts->kind == FRAME_NEIGHBOUR) {
        (void)rte_vlan_strip(frame);
        smoltcp.input(home->interface, NULL, rte_pktmbuf_mtod(frame, uint8_t *), frame->data_len,
                      stack_outlet(home, NULL, true, KIB));
        return;
    }
    int listens = is_call(facts) && hooks->listens ? hooks->listens(&facts->key) : 0;
    home->asker = *source_of(frame);
    if (listens > 0)
        accept_call(home, frame, facts);
    else if (listens == 0)
        smoltcp.input(home->interface, NULL, facts->packet, facts->packet_bytes,
                      stack_outlet(home, NULL, false, KIB));
}

static void take_unmatched_frame(struct stack *home, struct rte_mbuf *frame, enum lane lane)
{
    struct frame_facts facts;
    frame_read(frame, &facts);
    struct tcp_flow *flow = facts.tcp ? flow_find(home->endpoint, &facts.key) : NULL;
    if (flow && !replaces(&facts, flow)) {
        pass_to_flow(home, frame, flow, lane);
    } else if (facts.tcp && !frame_sum_is_right(frame, &facts)) {
        raw_port_drop(home->endpoint->port, frame, PORT_MALFORMED);
    } else {
        if (flow)
            flow_give_up_key(home->endpoint, flow);
        answer_unmatched(home, frame, &facts);
        rte_pktmbuf_free(frame);
    }
}

static bool take_frames(struct stack *stack, struct rte_ring *ring, enum lane lane,
                        void (*take)(struct stack *, struct rte_mbuf *, enum lane),
                        size_t budget_bytes)
{
    /* Counted first, because a frame may go back into the same ring. */
    unsigned count = rte_ring_count(ring);
    void *frame;
    for (size_t bytes = 0, i = 0; i < count && bytes < budget_bytes; i++) {
        if (rte_ring_sc_dequeue(ring, &frame) != 0)
            break;
        bytes += ((struct rte_mbuf *)frame)->data_len + FRAME_COST_BYTES;
        take(stack, frame, lane);
    }
    return count;
}

static void ring_timers(struct stack *stack, uint64_t now_ns)
{
    for (unsigned i = 0; i < TIMERS_PER_POLL && stack_next_timer_ns(stack) <= now_ns; i++) {
        struct tcp_flow *flow = stack->timers[1];
        flow_stop_timer(flow);
        if (list_linked(&flow->opening_link) && now_ns >= flow->opened_ns + HANDSHAKE_TIMEOUT_NS)
            flow_release(flow);
        else
            flow_make_due(flow);
    }
}

static void end_orphans(struct stack *stack)
{
    stack->departed_peers = stack->endpoint->port->departed_peers;
    LIST_EACH (flow, &stack->flows, struct tcp_flow, link) {
        if (flow->departed_peers < stack->departed_peers) {
            smoltcp.close(flow->socket, true);
            flow->is_over = true;
            flow_make_due(flow);
        }
    }
}

bool stack_poll(struct stack *stack, uint64_t now_ns, size_t budget_bytes)
{
    stack->outlet.now_ns = now_ns;
    if (stack->departed_peers != stack->endpoint->port->departed_peers)
        end_orphans(stack);
    bool worked = stack_send_due(stack, budget_bytes);
    /* The port's queue is first come, first served, so it is emptied into ours. */
    for (unsigned burst = 0, count = PORT_BURST_FRAMES;
         burst < BURSTS_PER_POLL && count == PORT_BURST_FRAMES; burst++)
        worked |= (count = stack_take_in(stack)) > 0;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        worked |= take_frames(stack, stack->arrivals[lane], lane, take_flows_frame, budget_bytes);
    if (stack == stack->endpoint->stacks)
        worked |= take_frames(stack, stack->endpoint->unmatched, LANE_THROUGHPUT,
                              take_unmatched_frame, (size_t)PORT_BURST_FRAMES * FRAME_COST_BYTES);
    /* Last, so that a core that was away reads the ACKs that came before it misses them. */
    ring_timers(stack, now_ns);
    if (stack->unflushed_bytes)
        stack_flush(stack);
    return worked;
}

bool stack_has_backlog(const struct stack *stack)
{
    bool waiting = stack == stack->endpoint->stacks && !rte_ring_empty(stack->endpoint->unmatched);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        waiting |= stack->outboxes[lane].count || !list_empty(&stack->due[lane]) ||
                   !rte_ring_empty(stack->arrivals[lane]);
    return waiting;
}
