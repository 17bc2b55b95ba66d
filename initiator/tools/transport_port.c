/*
 * liblaneway's transport on a DPDK port, for laneway-load-port. One thread at a time may use it.
 * The port comes from the job, as {device, source, gateway?, vlan?, mtu?, hugepages}.
 */
#include <errno.h>
#include <netinet/ip.h>
#include <rte_lcore.h>
#include <rte_random.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "initiator/lib/transport.h"
#include "initiator/tools/tool.h"
#include "ports/eal.h"
#include "ports/tcp/endpoint.h"

#define LINK_TIMEOUT_NS (10 * NS_PER_SECOND)
#define YIELD_AFTER_IDLE_NS (200 * NS_PER_US)
enum { POLL_BYTES = 64 * KIB, FIRST_LOCAL_PORT = 32768, LOCAL_PORTS = 28232 };

const bool transport_is_kernel = false;

static struct raw_port port;
static struct endpoint *endpoint;
static enum lane marks[MAX_FLOWS];

/* Frames leave in the lane of their queue, and arrive in the one that the target marked. */
static int classify(struct stack *stack, struct rte_mbuf *frame, bool leaving)
{
    if (leaving)
        return stack->sender ? (int)marks[stack->sender - endpoint->flows] : LANE_THROUGHPUT;
    struct frame_facts facts;
    frame_read(frame, &facts);
    if (facts.kind != FRAME_TCP)
        return LANE_THROUGHPUT;
    const uint8_t *header = facts.packet;
    uint8_t traffic_class = *header >> 4 == 4 ? header[1] : header[0] << 4 | header[1] >> 4;
    return IPTOS_DSCP(traffic_class) == IPTOS_DSCP_EF ? LANE_LATENCY : LANE_THROUGHPUT;
}

static void shut_down(void)
{
    endpoint_destroy(endpoint);
    raw_port_close(&port);
}

void transport_start(json_t *description)
{
    static const struct endpoint_hooks hooks = {classify};
    struct port_request request = {"perf", .core_count = 1, .has_stack = true, .is_guest = true};
    const char *source, *gateway = NULL;
    int vlan = 0, hugepages;
    unpack(description, "{ss ss s?s s?i s?i sb}", "device", &request.device, "source", &source,
           "gateway", &gateway, "vlan", &vlan, "mtu", &request.mtu, "hugepages", &hugepages);
    struct eal_options options = {.pci_count = port_is_on_pci(request.device),
                                  .pci_addresses = {request.device},
                                  .hugepages = hugepages};
    struct ip_settings ip = {0};
    struct failure why;
    if (!ip_settings_add_address(&ip, source, &why) ||
        (gateway && !ip_settings_add_gateway(&ip, gateway, &why)) || !smoltcp_load(&why) ||
        !eal_start(&options, &why) || !raw_port_open(&port, &request, &why) ||
        !(endpoint = endpoint_create(&port, &ip, vlan, &hooks, 1, &why)))
        die("%s", why.text);
    (void)atexit(shut_down);
    for (uint64_t start_ns = monotonic_ns(); !raw_port_is_up(&port); usleep(1000)) {
        if (monotonic_ns() > start_ns + LINK_TIMEOUT_NS)
            die("%s has no link; check what is at its other end", request.device);
    }
}

static void poll_port(void)
{
    static uint64_t last_work_ns;
    if (rte_lcore_id() == LCORE_ID_ANY)
        (void)rte_thread_register(); /* which gives it a cache of frames */
    uint64_t now_ns = monotonic_ns();
    if (stack_poll(endpoint->stacks, now_ns, POLL_BYTES))
        last_work_ns = now_ns;
    else if (now_ns - last_work_ns > YIELD_AFTER_IDLE_NS)
        sched_yield(); /* the target may be waiting for this CPU */
}

int transport_connect(const struct addrinfo *to, uint32_t timeout_ms)
{
    const struct sockaddr_in *v4 = (void *)to->ai_addr;
    const struct sockaddr_in6 *v6 = (void *)to->ai_addr;
    struct flow_key key = {endpoint->ip.addresses->address,
                           to->ai_family == AF_INET ? ip_mapped(v4->sin_addr.s_addr)
                                                    : v6->sin6_addr,
                           .remote_tcp_port = ntohs(v4->sin_port)};
    if (IN6_IS_ADDR_V4MAPPED(&key.local) != IN6_IS_ADDR_V4MAPPED(&key.remote) ||
        !(endpoint->ip.gateway_count || endpoint_is_on_link(endpoint, &key.remote)))
        return -ENETUNREACH;
    do
        key.local_tcp_port = FIRST_LOCAL_PORT + rte_rand_max(LOCAL_PORTS);
    while (flow_find(endpoint, &key));
    struct tcp_flow *flow = flow_open(endpoint, &key, true);
    if (!flow)
        return -EMFILE;
    marks[flow - endpoint->flows] = LANE_THROUGHPUT;
    uint64_t deadline_ns = monotonic_ns() + timeout_ms * NS_PER_MS;
    while (flow->status.phase == TCP_OPENING && monotonic_ns() < deadline_ns)
        poll_port();
    if (flow->status.phase == TCP_OPEN)
        return (int)(flow - endpoint->flows);
    int error = flow->status.phase == TCP_OPENING ? -ETIMEDOUT : -ECONNREFUSED;
    flow_release(flow);
    return error;
}

void transport_close(int handle)
{
    flow_release(&endpoint->flows[handle]);
}

ssize_t transport_receive(int handle, const struct iovec plan[2])
{
    if (!endpoint->flows[handle].status.readable_bytes)
        poll_port();
    return flow_receive(&endpoint->flows[handle], plan);
}

ssize_t transport_send(int handle, const struct iovec *pieces, unsigned count)
{
    return flow_send(&endpoint->flows[handle], pieces, count);
}

void transport_mark(int handle, enum lane lane)
{
    marks[handle] = lane;
}

void transport_wait(struct pollfd *waits, unsigned count, uint64_t timeout_ns)
{
    (void)waits;
    (void)count;
    (void)timeout_ns;
    poll_port();
}
