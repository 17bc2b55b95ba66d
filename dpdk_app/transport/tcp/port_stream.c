#include "dpdk_app/transport/tcp/port_stream.h"

#include <errno.h>
#include <stdlib.h>

#include "dpdk_app/pipeline/instances.h"
#include "dpdk_app/transport/tcp/connection.h"
#include "dpdk_app/transport/tcp/listener.h"

#define CONTROL_SLEEP_NS (100 * NS_PER_MS)

/* A core's part in one port. */
struct station {
    struct poller poller;
    struct stack *stack;
    struct core *core;
    unsigned port_number;
};

struct port_stream {
    struct stream stream;
    struct tcp_flow *flow;
    struct endpoint *endpoint;
    bool attached;
};

static struct port_stream *self_of(const struct stream *stream)
{
    return CONTAINER_OF(stream, struct port_stream, stream);
}

static ssize_t port_receive(struct stream *stream, const struct iovec plan[2])
{
    return flow_receive(self_of(stream)->flow, plan);
}

static ssize_t port_send(void *stream, const struct iovec *pieces, unsigned count)
{
    return flow_send(self_of(stream)->flow, pieces, count);
}

static void report(const struct port_stream *self)
{
    struct tcp_status status = self->flow->status;
    connection_ready(self->stream.connection, status.readable_bytes,
                     status.room_bytes >= FLOW_BUFFER_BYTES / 8, status.phase != TCP_OPEN);
}

static bool port_attach(struct stream *stream, struct core *core)
{
    struct port_stream *self = self_of(stream);
    struct stack *stack = &self->endpoint->stacks[core->index];
    stack->outlet.now_ns = core->now_ns;
    flow_join(self->flow, stack);
    self->attached = true;
    report(self);
    return true;
}

/* A closed connection's flow stays at home, to finish its farewells until it is destroyed. */
static void port_detach(struct stream *stream, struct core *core)
{
    (void)core;
    self_of(stream)->attached = false;
    if (stream->connection->state != CONNECTION_LINGERING)
        flow_leave(self_of(stream)->flow);
}

/* The wire stage marks frames, by the entry that the agent gives each flow. */
static void port_mark(struct stream *stream, enum lane lane)
{
    (void)stream;
    (void)lane;
}

static bool port_hung_up(const struct stream *stream)
{
    const struct port_stream *self = self_of(stream);
    struct endpoint *endpoint = self->endpoint;
    /* If this core was stalled, others went on, and the news may still be in its own queue. */
    for (unsigned frames = 0; endpoint->port->queue_count > 1 && frames < MAX_WAITING_FRAMES;
         frames += PORT_BURST_FRAMES) {
        if (stack_take_in(&endpoint->stacks[rte_lcore_id()]) < PORT_BURST_FRAMES)
            break;
    }
    return self->flow->peer_left || self->flow->departed_peers != endpoint->port->departed_peers;
}

static bool port_is_queued(const struct stream *stream)
{
    return self_of(stream)->flow->owner->outboxes[LANE_THROUGHPUT].count;
}

static void port_end_output(struct stream *stream)
{
    flow_end_output(self_of(stream)->flow);
}

static void port_destroy(struct stream *stream)
{
    flow_release(self_of(stream)->flow);
    free(self_of(stream));
}

static size_t port_room_bytes(const struct stream *stream)
{
    return self_of(stream)->flow->status.room_bytes;
}

static bool port_is_unacknowledged(const struct stream *stream)
{
    return port_room_bytes(stream) < FLOW_BUFFER_BYTES;
}

static struct core *nearest_core(const struct stream *stream)
{
    const struct port_stream *self = self_of(stream);
    const struct stack *hearer = self->flow->hearer;
    return hearer && self->endpoint->port->queue_count == core_count - 1
               ? ((const struct station *)hearer->user)->core
               : NULL;
}

static const struct stream_ops port_ops = {
    port_receive,           port_send,      port_attach,     port_detach,  port_mark,
    port_hung_up,           port_is_queued, port_end_output, port_destroy, port_room_bytes,
    port_is_unacknowledged, nearest_core};

static union socket_address socket_address_of(const struct in6_addr *address, uint16_t number)
{
    if (IN6_IS_ADDR_V4MAPPED(address))
        return (union socket_address){.v4 = {AF_INET, htons(number), {address->s6_addr32[3]}}};
    return (union socket_address){.v6 = {AF_INET6, htons(number), 0, *address}};
}

/* As a kernel's backlog does, it keeps a host waiting until the target has started. */
static int listens(const struct flow_key *key)
{
    union socket_address local = socket_address_of(&key->local, key->local_tcp_port);
    return listeners_started() ? listener_find(&local) != NULL : -1;
}

static void accept_flow(struct tcp_flow *flow)
{
    union socket_address local = socket_address_of(&flow->key.local, flow->key.local_tcp_port);
    union socket_address peer = socket_address_of(&flow->key.remote, flow->key.remote_tcp_port);
    const struct listener *listener = listener_find(&local);
    struct port_stream *self = listener ? malloc(sizeof(*self)) : NULL;
    if (!self) {
        flow_release(flow);
        return;
    }
    *self = (struct port_stream){{&port_ops, NULL}, flow, flow->owner->endpoint};
    flow->user = self;
    listener_admit(&self->stream, listener, &local, &peer);
}

static void flow_changed(struct tcp_flow *flow)
{
    const struct port_stream *self = flow->user;
    if (!self)
        accept_flow(flow);
    else if (self->attached)
        report(self);
}

static int run_wire_stage(struct stack *stack, struct rte_mbuf *mbuf, bool leaving)
{
    const struct station *station = stack->user;
    unsigned outer = station->port_number, inner = outer + STACK_PORT_OFFSET;
    uint8_t *start = rte_pktmbuf_mtod(mbuf, uint8_t *);
    struct p4_frame frame = {start, start + mbuf->data_len};
    if (p4_run(port_pipelines[station->core->index], leaving ? inner : outer, &frame) !=
        (leaving ? outer : inner))
        return FRAME_DISCARDED;
    mbuf->data_off += frame.start - start;
    mbuf->pkt_len = mbuf->data_len = frame.end - frame.start;
    return frame.queue ? LANE_LATENCY : LANE_THROUGHPUT;
}

static void wake(struct stack *stack)
{
    core_wake(((struct station *)stack->user)->core);
}

static bool poll_station(struct poller *poller, struct core *core)
{
    struct stack *stack = CONTAINER_OF(poller, struct station, poller)->stack;
    bool tight = core->now_ns < dispatchers[core->index]->scheduler.latest.until_ns;
    return stack_poll(stack, core->now_ns, tight ? SLICE_TIGHT_BYTES : SLICE_MAX_BYTES);
}

static enum rest rest_of_station(struct poller *poller, const struct core *core)
{
    const struct stack *stack = CONTAINER_OF(poller, struct station, poller)->stack;
    bool outputs = stack->outboxes[LANE_LATENCY].count || stack->outboxes[LANE_THROUGHPUT].count;
    if (stack_has_backlog(stack))
        return outputs ? REST_BRIEFLY : REST_NOT;
    uint64_t horizon_ns = core == CONTROL_CORE ? core->now_ns + CONTROL_SLEEP_NS : UINT64_MAX;
    return stack->receive_queue != NO_QUEUE || stack_next_timer_ns(stack) < horizon_ns
               ? REST_BRIEFLY
               : REST_FREELY;
}

static void take_up_station(struct core *core, void *station)
{
    list_append(&core->pollers, &((struct station *)station)->poller.link);
}

struct endpoint *port_streams_start(struct raw_port *port, unsigned number,
                                    const struct ip_settings *ip, uint16_t vlan,
                                    struct failure *why)
{
    static const struct endpoint_hooks hooks = {run_wire_stage, listens, flow_changed, wake};
    struct endpoint *endpoint = endpoint_create(port, ip, vlan, &hooks, core_count, why);
    struct station *stations = endpoint ? calloc(core_count, sizeof(*stations)) : NULL;
    if (!stations) {
        if (endpoint)
            failure_set(why, -ENOMEM, "no memory for TCP on %s", port->device);
        endpoint_destroy(endpoint);
        return NULL;
    }
    for (unsigned i = 0; i < core_count; i++) {
        stations[i] = (struct station){{.poll = poll_station, .rest = rest_of_station},
                                       &endpoint->stacks[i],
                                       cores[i],
                                       number};
        endpoint->stacks[i].user = &stations[i];
    }
    take_up_station(CONTROL_CORE, stations);
    for (unsigned i = 1; i < core_count; i++)
        core_call(cores[i], take_up_station, &stations[i]);
    return endpoint;
}

void port_streams_end(struct endpoint *endpoint)
{
    struct station *stations = endpoint->stacks[0].user;
    endpoint_destroy(endpoint);
    free(stations);
}
