/* From smoltcp's packets to frames on the port, the latency lane's first. */
#include <rte_ethdev.h>
#include <string.h>

#include "ports/tcp/endpoint.h"

/* A peer can start on these while we make the rest. */
enum { FLUSH_BYTES = 32 * KIB };
#define NEIGHBOUR_POLL_NS (5 * NS_PER_MS)

void stack_flush(struct stack *stack)
{
    stack->unflushed_bytes = 0;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct outbox *outbox = &stack->outboxes[lane];
        if (!outbox->count)
            continue;
        unsigned sent =
            raw_port_offer(stack->endpoint->port, stack->send_queue, outbox->frames, outbox->count);
        outbox->count -= sent;
        if (outbox->count) {
            memmove(outbox->frames, outbox->frames + sent, outbox->count * sizeof(void *));
            return;
        }
    }
}

static uint8_t *take_buffer(struct smoltcp_outlet *outlet)
{
    struct stack *stack = CONTAINER_OF(outlet, struct stack, outlet);
    enum lane lane = stack->sender ? stack->sender->lane : LANE_THROUGHPUT;
    if (!stack->allowance_bytes || stack->outboxes[lane].count == OUTBOX_FRAMES)
        return NULL;
    if (!stack->blank)
        stack->blank =
            rte_pktmbuf_alloc(stack->endpoint->port->queues[stack->send_queue].send_pool);
    return stack->blank ? rte_pktmbuf_mtod(stack->blank, uint8_t *) : NULL;
}

static void address_frame(struct stack *stack, struct rte_mbuf *frame)
{
    const struct endpoint *endpoint = stack->endpoint;
    if (!stack->outlet.on_link) {
        bool ipv4 = *rte_pktmbuf_mtod(frame, uint8_t *) >> 4 == 4;
        *(struct rte_ether_hdr *)rte_pktmbuf_prepend(frame, RTE_ETHER_HDR_LEN) =
            (struct rte_ether_hdr){stack->sender ? stack->sender->next_hop : stack->asker,
                                   endpoint->port->mac,
                                   htons(ipv4 ? RTE_ETHER_TYPE_IPV4 : RTE_ETHER_TYPE_IPV6)};
    }
    if (endpoint->vlan)
        frame_add_tag(frame, endpoint->vlan);
}

/* False if the port cannot take it. */
static bool finish_segment(struct stack *stack, struct rte_mbuf *frame, uint16_t segment_bytes)
{
    const struct raw_port *port = stack->endpoint->port;
    struct tcp_flow *flow = stack->sender;
    struct frame_facts facts;
    frame_read(frame, &facts);
    if (facts.kind != FRAME_TCP)
        return true;
    if (flow) {
        atomic_store_explicit(&flow->awaited_sequence, ntohl(facts.tcp->recv_ack),
                              memory_order_relaxed);
        /* smoltcp has found the way, and no other stack need ask again. */
        if (!flow->routed)
            flow->next_hop = rte_pktmbuf_mtod(frame, struct rte_ether_hdr *)->dst_addr;
        flow->routed = true;
    }
    if (port->sums_frames) {
        frame_offload(frame, &facts, segment_bytes, port->sums_ip_headers);
        if (rte_eth_tx_prepare(port->id, stack->send_queue, &frame, 1) == 1)
            return true;
        /* ENA offers checksums if it can do either family. What is not cut comes back as repairs.
         */
        frame->ol_flags = 0;
    }
    frame_add_sum(&facts);
    return !segment_bytes;
}

static void give_packet(struct smoltcp_outlet *outlet, size_t bytes, uint16_t segment_bytes)
{
    struct stack *stack = CONTAINER_OF(outlet, struct stack, outlet);
    struct endpoint *endpoint = stack->endpoint;
    struct rte_mbuf *frame = stack->blank;
    stack->blank = NULL;
    stack->allowance_bytes -= MIN(stack->allowance_bytes, bytes);
    frame->pkt_len = frame->data_len = bytes;
    address_frame(stack, frame);
    int lane = endpoint->hooks->classify(stack, frame, true);
    if (lane == FRAME_DISCARDED || stack->outboxes[lane].count == OUTBOX_FRAMES ||
        !finish_segment(stack, frame, segment_bytes)) {
        raw_port_drop(endpoint->port, frame, PORT_UNSENT);
        return;
    }
    if (stack->sender)
        stack->sender->lane = lane;
    struct outbox *outbox = &stack->outboxes[lane];
    outbox->frames[outbox->count++] = frame;
    if ((stack->unflushed_bytes += bytes) >= FLUSH_BYTES || outbox->count == PORT_BURST_FRAMES)
        stack_flush(stack);
}

void stack_open_outlet(struct stack *stack)
{
    const struct raw_port *port = stack->endpoint->port;
    size_t room_bytes = port->cuts_segments ? MAX_OFFLOADED_BYTES : port->mtu;
    stack->outlet = (struct smoltcp_outlet){take_buffer, give_packet,
                                            room_bytes + RTE_ETHER_HDR_LEN, monotonic_ns()};
}

struct smoltcp_outlet *stack_outlet(struct stack *stack, struct tcp_flow *sender, bool on_link,
                                    size_t allowance_bytes)
{
    stack->sender = sender;
    stack->allowance_bytes = allowance_bytes;
    stack->outlet.on_link = on_link;
    return &stack->outlet;
}

void flow_output(struct tcp_flow *flow, size_t allowance_bytes)
{
    struct stack *stack = flow->owner;
    list_remove(&flow->due_link);
    uint64_t now_ns = stack->outlet.now_ns;
    uint64_t due_ns = smoltcp.output(stack->interface, flow->socket,
                                     stack_outlet(stack, flow, !flow->routed, allowance_bytes));
    if (!flow->routed)
        flow_wake_by(flow, now_ns + NEIGHBOUR_POLL_NS);
    if (list_linked(&flow->opening_link))
        flow_wake_by(flow, flow->opened_ns + HANDSHAKE_TIMEOUT_NS);
    if (due_ns <= now_ns || smoltcp.status(flow->socket).phase != flow->status.phase)
        flow_make_due(flow);
    else
        flow_wake_by(flow, due_ns);
}

bool stack_send_due(struct stack *stack, size_t budget_bytes)
{
    bool worked = false;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct tcp_flow *flow;
        size_t left_bytes = budget_bytes;
        while (left_bytes && stack->outboxes[lane].count < OUTBOX_FRAMES &&
               (flow = LIST_FRONT(&stack->due[lane], struct tcp_flow, due_link))) {
            flow_output(flow, left_bytes);
            worked |= stack->allowance_bytes < left_bytes;
            /* A turn that sends nothing also takes time. */
            left_bytes = stack->allowance_bytes - MIN(stack->allowance_bytes, KIB);
            if (smoltcp.status(flow->socket).phase != flow->status.phase)
                flow_report(flow);
        }
    }
    stack_flush(stack);
    return worked;
}
