/*
 * TCP on a raw port. An endpoint is the port's addresses and flows, and has a stack for each core.
 * A flow belongs to one stack at a time; whichever stack receives its frames puts them in that
 * one's queue for their lane. The first stack is home: it alone opens and frees flows, and answers
 * frames that have none.
 */
#pragma once

#include "common/extension.h"
#include "common/list.h"
#include "ports/raw_port.h"
#include "ports/tcp/frame.h"

enum {
    MAX_HALF_OPEN_FLOWS = 1024,
    MAX_FLOWS = 4096 + MAX_HALF_OPEN_FLOWS,
    FLOW_BUFFER_BYTES = 512 * KIB, /* each way */
    OUTBOX_FRAMES = 2 * PORT_BURST_FRAMES,
    FRAME_DISCARDED = -1,
};
static_assert(LANE_COUNT * OUTBOX_FRAMES < MAX_UNSENT_FRAMES, "a pool covers each stack's frames");
#define NO_QUEUE (~0U)
#define HANDSHAKE_TIMEOUT_NS (3 * NS_PER_SECOND)

struct stack;

struct tcp_flow {
    _Atomic(struct stack *) owner;  /* NULL between two, and while free */
    _Atomic(struct stack *) hearer; /* whose receive queue its frames came on */
    _Atomic uint32_t awaited_sequence;
    atomic_bool peer_left; /* as soon as any stack has seen its FIN or reset */
    atomic_bool is_over;   /* it only waits to be released, so a new call may have its key */

    struct flow_key key;
    struct smoltcp_socket *socket;
    struct tcp_status status;
    void *user;
    enum lane lane;           /* of the last frame that it sent */
    struct list link;         /* in its owner, or free */
    struct list due_link;     /* while it may have something to send */
    struct list opening_link; /* while a peer that called has not finished its handshake */
    uint64_t timer_ns, opened_ns;
    unsigned timer_index;
    unsigned departed_peers; /* the port's, when it opened */
    bool routed, has_buffered;
    struct rte_ether_addr next_hop, last_hop;
};

struct endpoint_hooks {
    /* Gives a frame's lane, or FRAME_DISCARDED. It may rewrite the frame in place. */
    int (*classify)(struct stack *stack, struct rte_mbuf *frame, bool leaving);
    /* The rest may be NULL. This one is 1 to accept a call, 0 to refuse, and -1 to stay silent. */
    int (*listens)(const struct flow_key *key);
    /* A flow that has opened may have changed its status. The hook may release it. */
    void (*changed)(struct tcp_flow *flow);
    /* From another core: frames wait for that stack. */
    void (*wake)(struct stack *stack);
};

struct outbox {
    unsigned count;
    struct rte_mbuf *frames[OUTBOX_FRAMES];
};

struct stack {
    struct endpoint *endpoint;
    void *user;
    unsigned receive_queue, send_queue, departed_peers;
    struct smoltcp_interface *interface;
    struct rte_ring *arrivals[LANE_COUNT];
    struct list flows, due[LANE_COUNT];
    unsigned timer_count;

    struct smoltcp_outlet outlet;
    struct rte_mbuf *blank;  /* the frame that the outlet offers */
    struct tcp_flow *sender; /* of what the outlet is given, or NULL for a reply to `asker` */
    struct rte_ether_addr asker;
    size_t allowance_bytes, unflushed_bytes;
    struct outbox outboxes[LANE_COUNT];
    struct tcp_flow *timers[1 + MAX_FLOWS];
};

struct endpoint {
    struct raw_port *port;
    struct ip_settings ip;
    uint16_t vlan;
    const struct endpoint_hooks *hooks;
    struct rte_hash *by_key;
    struct tcp_flow *flows;
    uint8_t *buffers;

    /* The home stack's. */
    struct rte_ring *unmatched; /* frames of no flow */
    struct list free_flows, opening;
    unsigned made_count, flow_count, opening_count;
    uint64_t abandoned_handshakes;

    unsigned stack_count;
    struct stack stacks[];
};

/* Each takes text, as users write it: an address has "/PREFIX". */
bool ip_settings_add_address(struct ip_settings *ip, const char *text, struct failure *why);
bool ip_settings_add_gateway(struct ip_settings *ip, const char *text, struct failure *why);

/* The home stack polls the port only if it is alone. */
struct endpoint *endpoint_create(struct raw_port *port, const struct ip_settings *ip, uint16_t vlan,
                                 const struct endpoint_hooks *hooks, unsigned stack_count,
                                 struct failure *why);
/* Resets what is still open. No other thread may be using it. */
void endpoint_destroy(struct endpoint *endpoint);
bool endpoint_has_address(const struct endpoint *endpoint, const struct in6_addr *address);
bool endpoint_is_on_link(const struct endpoint *endpoint, const struct in6_addr *address);

/* One bounded round, which handles about `budget_bytes` in each lane. True if it did any work. */
bool stack_poll(struct stack *stack, uint64_t now_ns, size_t budget_bytes);
/* Only moves frames from the port to their queues. */
unsigned stack_take_in(struct stack *stack);
/* Whether frames wait to be read or sent. */
bool stack_has_backlog(const struct stack *stack);
uint64_t stack_next_timer_ns(const struct stack *stack);

/* Home. NULL if there is no room, or a flow has that key. */
struct tcp_flow *flow_open(struct endpoint *endpoint, const struct flow_key *key, bool dials);
/* For a flow at home. Resets it, unless it has ended. */
void flow_release(struct tcp_flow *flow);

/* The rest are for the flow's owner. The first two return as their tcp_socket_ namesakes do. */
ssize_t flow_receive(struct tcp_flow *flow, const struct iovec plan[2]);
ssize_t flow_send(struct tcp_flow *flow, const struct iovec *pieces, unsigned count);
void flow_end_output(struct tcp_flow *flow);
void flow_leave(struct tcp_flow *flow);
/* For one that has left. */
void flow_join(struct tcp_flow *flow, struct stack *stack);

/* Within tcp/. */
struct tcp_flow *flow_find(const struct endpoint *endpoint, const struct flow_key *key);
void flow_give_up_key(struct endpoint *endpoint, const struct tcp_flow *flow); /* home */
void flow_make_due(struct tcp_flow *flow);
/* A timer is never put off, because each send would do that. It rings early, and is set again. */
void flow_wake_by(struct tcp_flow *flow, uint64_t due_ns);
void flow_stop_timer(struct tcp_flow *flow);
void flow_report(struct tcp_flow *flow);
void flow_output(struct tcp_flow *flow, size_t allowance_bytes);
void stack_open_outlet(struct stack *stack);
/* Says whose packets the outlet gets next, and how many. */
struct smoltcp_outlet *stack_outlet(struct stack *stack, struct tcp_flow *sender, bool on_link,
                                    size_t allowance_bytes);
void stack_flush(struct stack *stack);
bool stack_send_due(struct stack *stack, size_t budget_bytes);
