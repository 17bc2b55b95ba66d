/* Setting an endpoint up, and its addresses. */
#include "ports/tcp/endpoint.h"

#include <errno.h>
#include <rte_hash.h>
#include <rte_ring.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "common/memory.h"

#define ALL_BUFFER_BYTES ((size_t)MAX_FLOWS * 2 * FLOW_BUFFER_BYTES)
/* The home stack may be slow to run, and must not hold on to the whole pool meanwhile. */
enum { HOME_SHARE = 4 };

static bool is_unicast(const struct in6_addr *address)
{
    uint32_t short_address = ntohl(address->s6_addr32[3]);
    if (IN6_IS_ADDR_V4MAPPED(address))
        return short_address && short_address < INADDR_UNSPEC_GROUP;
    return !IN6_IS_ADDR_UNSPECIFIED(address) && !IN6_IS_ADDR_MULTICAST(address);
}

bool ip_settings_add_address(struct ip_settings *ip, const char *text, struct failure *why)
{
    if (ip->address_count == MAX_PORT_ADDRESSES)
        return FAIL(why, -EINVAL, "a port has at most %d addresses", MAX_PORT_ADDRESSES);
    struct ip_prefix *prefix = &ip->addresses[ip->address_count++];
    char address[INET6_ADDRSTRLEN], length[4], rest;
    if (sscanf(text, "%45[^/]/%3[0-9]%c", address, length, &rest) != 2 ||
        !ip_parse(address, &prefix->address) || !is_unicast(&prefix->address) ||
        (prefix->length = strtoul(length, NULL, 10)) >
            (IN6_IS_ADDR_V4MAPPED(&prefix->address) ? 32 : 128))
        return FAIL(why, -EINVAL, "\"%s\" is not a host's address and prefix, like 192.0.2.1/24",
                    text);
    return true;
}

static bool is_on_link(const struct ip_settings *ip, const struct in6_addr *address)
{
    for (unsigned i = 0; i < ip->address_count; i++) {
        if (ip_prefix_holds(&ip->addresses[i], address))
            return true;
    }
    return false;
}

bool ip_settings_add_gateway(struct ip_settings *ip, const char *text, struct failure *why)
{
    struct in6_addr address;
    if (!ip_parse(text, &address) || !is_unicast(&address) ||
        !(is_on_link(ip, &address) || IN6_IS_ADDR_LINKLOCAL(&address)))
        return FAIL(why, -EINVAL, "gateway \"%s\" is not an address in a subnet of the port", text);
    for (unsigned i = 0; i < ip->gateway_count; i++) {
        if (IN6_IS_ADDR_V4MAPPED(&ip->gateways[i]) == IN6_IS_ADDR_V4MAPPED(&address))
            return FAIL(why, -EINVAL, "a port has one gateway for IPv4, and one for IPv6");
    }
    ip->gateways[ip->gateway_count++] = address;
    return true;
}

bool endpoint_is_on_link(const struct endpoint *endpoint, const struct in6_addr *address)
{
    return is_on_link(&endpoint->ip, address);
}

bool endpoint_has_address(const struct endpoint *endpoint, const struct in6_addr *address)
{
    for (unsigned i = 0; i < endpoint->ip.address_count; i++) {
        if (IN6_ARE_ADDR_EQUAL(&endpoint->ip.addresses[i].address, address))
            return true;
    }
    return false;
}

static struct rte_ring *create_ring(unsigned frame_count)
{
    struct rte_ring *ring =
        aligned_alloc(alignof(struct rte_ring), rte_ring_get_memsize(frame_count));
    if (ring)
        rte_ring_init(ring, "frames", frame_count, RING_F_SC_DEQ);
    return ring;
}

static void destroy_ring(struct rte_ring *ring)
{
    void *frame;
    while (ring && rte_ring_dequeue(ring, &frame) == 0)
        rte_pktmbuf_free(frame);
    free(ring);
}

static bool create_stack(struct endpoint *endpoint, unsigned index)
{
    const struct raw_port *port = endpoint->port;
    struct stack *stack = &endpoint->stacks[index];
    bool only_home = index == 0 && endpoint->stack_count > 1;
    unsigned place = index ? index - 1 : 0;
    stack->endpoint = endpoint;
    stack->receive_queue = !only_home && place < port->queue_count ? place : NO_QUEUE;
    stack->send_queue = place % MAX(port->queue_count, 1U);
    list_init(&stack->flows);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        list_init(&stack->due[lane]);
        stack->arrivals[lane] = create_ring(port->waiting_frames / (only_home ? HOME_SHARE : 1));
    }
    stack_open_outlet(stack);
    struct smoltcp_settings settings = {.mtu = port->mtu,
                                        .offloaded_bytes =
                                            port->cuts_segments * MAX_OFFLOADED_BYTES,
                                        .ip = endpoint->ip};
    memcpy(settings.mac, &port->mac, sizeof(settings.mac));
    if (getentropy(&settings.seed, sizeof(settings.seed)) == 0)
        stack->interface = smoltcp.interface_create(&settings);
    return stack->interface && stack->arrivals[LANE_LATENCY] && stack->arrivals[LANE_THROUGHPUT];
}

struct endpoint *endpoint_create(struct raw_port *port, const struct ip_settings *ip, uint16_t vlan,
                                 const struct endpoint_hooks *hooks, unsigned stack_count,
                                 struct failure *why)
{
    if (!smoltcp.abi_version && !smoltcp_load(why))
        return NULL;
    struct endpoint *endpoint = calloc(1, sizeof(*endpoint) + stack_count * sizeof(struct stack));
    bool made = endpoint != NULL;
    if (made) {
        char name[RTE_HASH_NAMESIZE];
        (void)snprintf(name, sizeof(name), "flows%u", port->id);
        struct rte_hash_parameters table = {.name = name,
                                            .entries = 2 * MAX_FLOWS,
                                            .key_len = sizeof(struct flow_key),
                                            .hash_func_init_val = rte_rand(),
                                            .socket_id = SOCKET_ID_ANY,
                                            .extra_flag = RTE_HASH_EXTRA_FLAGS_RW_CONCURRENCY_LF};
        *endpoint = (struct endpoint){.port = port,
                                      .ip = *ip,
                                      .vlan = vlan,
                                      .hooks = hooks,
                                      .by_key = rte_hash_create(&table),
                                      .flows = calloc(MAX_FLOWS, sizeof(struct tcp_flow)),
                                      .buffers = memory_reserve(ALL_BUFFER_BYTES),
                                      .unmatched = create_ring(port->waiting_frames / 2),
                                      .stack_count = stack_count};
        list_init(&endpoint->free_flows);
        list_init(&endpoint->opening);
        made = endpoint->by_key && endpoint->flows && endpoint->buffers && endpoint->unmatched;
    }
    for (unsigned i = 0; made && i < stack_count; i++)
        made = create_stack(endpoint, i);
    if (made)
        return endpoint;
    endpoint_destroy(endpoint);
    failure_set(why, -ENOMEM, "no memory for TCP on %s", port->device);
    return NULL;
}

void endpoint_destroy(struct endpoint *endpoint)
{
    if (!endpoint)
        return;
    for (unsigned i = 0; i < endpoint->made_count; i++) {
        if (endpoint->flows[i].socket)
            flow_release(&endpoint->flows[i]);
    }
    for (struct stack *stack = endpoint->stacks; stack < endpoint->stacks + endpoint->stack_count;
         stack++) {
        for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
            destroy_ring(stack->arrivals[lane]);
            rte_pktmbuf_free_bulk(stack->outboxes[lane].frames, stack->outboxes[lane].count);
        }
        rte_pktmbuf_free(stack->blank);
        smoltcp.interface_destroy(stack->interface);
    }
    destroy_ring(endpoint->unmatched);
    memory_release(endpoint->buffers, ALL_BUFFER_BYTES);
    free(endpoint->flows);
    rte_hash_free(endpoint->by_key);
    free(endpoint);
}
