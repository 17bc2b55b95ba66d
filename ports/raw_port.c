#include "ports/raw_port.h"

#include <errno.h>
#include <pthread.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "ports/frame_pool.h"
#include "ports/port_drivers.h"

enum {
    RECEIVE_SLOTS = 1024,
    SEND_SLOTS = 512,
    XDP_SLOTS = 2048,
    XDP_HELD_FRAMES = 3 * XDP_SLOTS, /* to fill, received, and sent but not yet given back */
    FED_RINGS = 2,                   /* a link's host port feeds a port for each lane */
    OTHER_SEND_SLOTS = 1024,         /* a NIC may have no smaller ring */
    MIN_WAITING_FRAMES = 256,
    WAITING_BYTES = 8 * MIB,
};

static struct raw_port *memif_ports[RTE_MAX_ETHPORTS];
static pthread_mutex_t memif_ports_lock = PTHREAD_MUTEX_INITIALIZER;

static void watch_bursts(uint16_t id, struct raw_port *port)
{
    pthread_mutex_lock(&memif_ports_lock);
    memif_ports[id] = port;
    pthread_mutex_unlock(&memif_ports_lock);
}

static void pass_through(rte_spinlock_t *lock)
{
    while (!rte_spinlock_trylock(lock))
        sched_yield();
    rte_spinlock_unlock(lock);
}

void raw_ports_await_bursts(void)
{
    pthread_mutex_lock(&memif_ports_lock);
    for (unsigned id = 0; id < RTE_MAX_ETHPORTS; id++) {
        struct raw_port *port = memif_ports[id];
        if (port) {
            pass_through(&port->queues->receiving);
            pass_through(&port->queues->sending);
            port->departed_peers += !raw_port_is_up(port);
        }
    }
    pthread_mutex_unlock(&memif_ports_lock);
}

/*
 * A NIC keeps a frame in each slot of its receive ring. It may keep one in each slot of a send ring
 * too, for as long as it likes: Intel's give sent frames back only when few slots are free.
 */
static bool create_pools(const struct raw_port *port, struct port_queue *queue,
                         const struct port_plan *plan, const struct port_request *request,
                         unsigned receive_slots, unsigned send_slots)
{
    bool on_pci = plan->driver == DRIVER_PCI;
    unsigned senders = 1 + howmany(request->core_count, port->queue_count); /* with the home one */
    unsigned unsent_frames = senders * MAX_UNSENT_FRAMES;
    unsigned kept_frames = 4 * PORT_BURST_FRAMES + on_pci * receive_slots +
                           (request->has_stack ? 2 * port->waiting_frames
                                               : FED_RINGS * MAX(send_slots, OTHER_SEND_SLOTS));
    /* af_xdp would copy a frame from another pool. */
    if (plan->driver == DRIVER_AF_XDP) {
        queue->pool = queue->send_pool =
            frame_pool_create_for_xdp(XDP_HELD_FRAMES + kept_frames + unsent_frames);
        return queue->pool;
    }
    queue->pool = queue->send_pool =
        frame_pool_create(kept_frames, plan->buffer_bytes, request->has_stack * rte_lcore_count());
    /* Frames that wait must not leave none to send. */
    if (request->has_stack)
        queue->send_pool = frame_pool_create(
            on_pci * send_slots + unsent_frames,
            MAX(plan->buffer_bytes, port->cuts_segments * (MAX_OFFLOADED_BYTES + KIB / 4)),
            senders);
    return queue->pool && queue->send_pool;
}

static int start_queue(struct raw_port *port, unsigned index, const struct port_plan *plan,
                       const struct port_request *request)
{
    struct port_queue *queue = &port->queues[index];
    bool xdp = plan->driver == DRIVER_AF_XDP;
    uint16_t receive_slots = xdp ? XDP_SLOTS : RECEIVE_SLOTS;
    uint16_t send_slots = xdp ? XDP_SLOTS : SEND_SLOTS;
    int error = rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &receive_slots, &send_slots);
    if (!error && !create_pools(port, queue, plan, request, receive_slots, send_slots))
        error = -ENOMEM;
    error = error
                ?: rte_eth_rx_queue_setup(port->id, index, receive_slots, SOCKET_ID_ANY, NULL,
                                          queue->pool);
    return error ?: rte_eth_tx_queue_setup(port->id, index, send_slots, SOCKET_ID_ANY, NULL);
}

static int choose_offloads(struct raw_port *port, struct rte_eth_conf *settings, bool has_stack)
{
    struct rte_eth_dev_info info;
    int error = rte_eth_dev_info_get(port->id, &info);
    if (error)
        return error;
    settings->rxmode.mtu = port->mtu;
    uint64_t hashed = info.flow_type_rss_offloads & RTE_ETH_RSS_TCP;
    port->queue_count =
        hashed ? MIN(port->queue_count, (unsigned)MIN(info.max_rx_queues, info.max_tx_queues)) : 1;
    if (port->queue_count > 1) {
        settings->rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        settings->rx_adv_conf.rss_conf.rss_hf = hashed;
    }
    if (!has_stack)
        return 0;
    settings->rxmode.offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_TCP_CKSUM;
    uint64_t offered = info.tx_offload_capa;
    port->sums_frames = offered & RTE_ETH_TX_OFFLOAD_TCP_CKSUM;
    port->cuts_segments = port->sums_frames && offered & RTE_ETH_TX_OFFLOAD_TCP_TSO &&
                          port->mtu < MAX_OFFLOADED_BYTES;
    port->sums_ip_headers = port->cuts_segments && offered & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;
    settings->txmode.offloads = port->sums_frames * RTE_ETH_TX_OFFLOAD_TCP_CKSUM |
                                port->cuts_segments * RTE_ETH_TX_OFFLOAD_TCP_TSO |
                                port->sums_ip_headers * RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;
    return 0;
}

static int start(struct raw_port *port, const struct port_plan *plan,
                 const struct port_request *request)
{
    bool has_stack = request->has_stack;
    struct rte_eth_conf settings = {0};
    int error = plan->driver == DRIVER_PCI ? choose_offloads(port, &settings, has_stack) : 0;
    error =
        error ?: rte_eth_dev_configure(port->id, port->queue_count, port->queue_count, &settings);
    for (unsigned i = 0; !error && i < port->queue_count; i++)
        error = start_queue(port, i, plan, request);
    if (plan->driver == DRIVER_MEMIF)
        watch_bursts(port->id, port);
    error = error ?: rte_eth_dev_start(port->id);
    error = error ?: rte_eth_macaddr_get(port->id, &port->mac);
    if (error || plan->driver == DRIVER_MEMIF)
        return error;
    /* Neighbour discovery is multicast, and not every driver can admit only that. */
    if (has_stack && rte_eth_allmulticast_enable(port->id) == 0)
        return 0;
    /* ENA and gVNIC can do neither. Their networks deliver what is meant for them. */
    error = rte_eth_promiscuous_enable(port->id);
    return error == -ENOTSUP ? 0 : error;
}

bool raw_port_open(struct raw_port *port, const struct port_request *request, struct failure *why)
{
    static unsigned serial;
    struct port_plan plan;
    if (!port_plan_make(&plan, request, serial++, why))
        return false;
    unsigned waiting_frames = rte_align32prevpow2(WAITING_BYTES / plan.buffer_bytes);
    *port = (struct raw_port){.mtu = plan.mtu,
                              .queue_count = plan.queue_count,
                              .waiting_frames =
                                  MIN(MAX(waiting_frames, MIN_WAITING_FRAMES), MAX_WAITING_FRAMES)};
    if ((plan.driver != DRIVER_PCI &&
         rte_eal_hotplug_add("vdev", plan.dpdk_name, plan.arguments)) ||
        rte_eth_dev_get_port_by_name(plan.dpdk_name, &port->id) != 0)
        return FAIL(why, -EIO, "DPDK did not take %s; %s", request->device, plan.remedy);
    /* The driver believes whatever its peer writes in the rings. It admits none until it starts. */
    if (plan.own_socket)
        (void)chmod(plan.own_socket, S_IRUSR | S_IWUSR);
    port->name = strdup(request->name);
    port->device = strdup(request->device);
    port->queues = rte_calloc(NULL, plan.queue_count, sizeof(*port->queues), 0);
    bool allocated = port->name && port->device && port->queues;
    int error = allocated ? start(port, &plan, request) : -ENOMEM;
    if (!error)
        return true;
    raw_port_close(port);
    if (error == -ENOMEM)
        return FAIL(why, error, "no memory for the frames of %s; reserve more hugepages",
                    request->device);
    return FAIL(why, -EIO, "cannot start a port on %s: %s; %s", request->device,
                strerror(abs(error)), plan.remedy);
}

void raw_port_close(struct raw_port *port)
{
    struct rte_eth_dev_info info;
    bool known = rte_eth_dev_info_get(port->id, &info) == 0;
    watch_bursts(port->id, NULL);
    (void)rte_eth_promiscuous_disable(port->id);
    (void)rte_eth_dev_stop(port->id);
    (void)rte_eth_dev_close(port->id);
    if (known)
        (void)rte_dev_remove(info.device);
    for (unsigned i = 0; port->queues && i < port->queue_count; i++) {
        if (port->queues[i].send_pool != port->queues[i].pool)
            rte_mempool_free(port->queues[i].send_pool);
        rte_mempool_free(port->queues[i].pool);
    }
    rte_free(port->queues);
    free(port->name);
    free(port->device);
}

bool raw_port_is_up(const struct raw_port *port)
{
    struct rte_eth_link link;
    return rte_eth_link_get_nowait(port->id, &link) == 0 && link.link_status;
}

unsigned raw_port_receive(struct raw_port *port, unsigned queue,
                          struct rte_mbuf *frames[PORT_BURST_FRAMES])
{
    if (!rte_spinlock_trylock(&port->queues[queue].receiving))
        return 0;
    unsigned count = rte_eth_rx_burst(port->id, queue, frames, PORT_BURST_FRAMES), kept = 0;
    rte_spinlock_unlock(&port->queues[queue].receiving);
    if (!count)
        return 0;
    for (unsigned i = 0; i < count; i++) {
        /* gVNIC fills at most 4 KiB of a buffer, and chains the rest. */
        if (frames[i]->pkt_len <= port->mtu + FRAME_OVERHEAD_BYTES &&
            rte_pktmbuf_linearize(frames[i]) == 0)
            frames[kept++] = frames[i];
        else
            raw_port_drop(port, frames[i], PORT_OVERSIZED);
    }
    port->counters[PORT_RECEIVED] += kept;
    return kept;
}

unsigned raw_port_offer(struct raw_port *port, unsigned queue, struct rte_mbuf **frames,
                        unsigned count)
{
    if (!rte_spinlock_trylock(&port->queues[queue].sending))
        return 0;
    unsigned sent = rte_eth_tx_burst(port->id, queue, frames, count);
    rte_spinlock_unlock(&port->queues[queue].sending);
    port->counters[PORT_SENT] += sent;
    return sent;
}

void raw_port_send(struct raw_port *port, struct rte_mbuf **frames, unsigned count)
{
    /* The kernel would stop at a frame that is too long, and send nothing behind it. */
    unsigned kept = 0;
    for (unsigned i = 0; i < count; i++) {
        const struct rte_ether_hdr *header = rte_pktmbuf_mtod(frames[i], struct rte_ether_hdr *);
        bool tagged = header->ether_type == RTE_BE16(RTE_ETHER_TYPE_VLAN);
        if (frames[i]->pkt_len + (tagged ? 0 : RTE_VLAN_HLEN) <= port->mtu + FRAME_OVERHEAD_BYTES)
            frames[kept++] = frames[i];
        else
            rte_pktmbuf_free(frames[i]);
    }
    unsigned sent = raw_port_offer(port, 0, frames, kept);
    rte_pktmbuf_free_bulk(frames + sent, kept - sent);
    port->counters[PORT_UNSENT] += count - sent;
}
