#include "dpdk_app/net/raw_port.h"

#include <errno.h>
#include <net/if.h>
#include <rte_ethdev.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define AF_PACKET_PREFIX "af_packet:"
enum {
    MAX_MTU = 16000,
    FRAME_OVERHEAD_BYTES = RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN,
    /* The kernel's header, and enough to tell a frame that it had to cut from a whole one. */
    SLOT_OVERHEAD_BYTES = 128,
    MIN_BLOCK_BYTES = 64 * KIB,
    RING_BYTES = 8 * MIB,
    POOL_FRAMES = 4 * PORT_BURST_FRAMES - 1, /* no frame is kept from one poll to the next */
};

/* Asks by a packet socket, so that a lack of privilege shows here and not inside the driver. */
static bool examine(const char *interface, unsigned *mtu, struct failure *why)
{
    struct ifreq flags = {0};
    if (!*interface || strlen(interface) >= IFNAMSIZ || strpbrk(interface, ",=[]"))
        return FAIL(why, -EINVAL, "\"%s\" is not an interface name that DPDK can take", interface);
    memcpy(flags.ifr_name, interface, strlen(interface));
    struct ifreq size = flags;
    int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return FAIL(why, -errno,
                    "cannot open a packet socket: %s; run as root, or grant "
                    "CAP_NET_RAW, CAP_NET_ADMIN and CAP_IPC_LOCK",
                    strerror(errno));
    bool found = ioctl(fd, SIOCGIFFLAGS, &flags) == 0 && ioctl(fd, SIOCGIFMTU, &size) == 0;
    close(fd);
    if (!found)
        return FAIL(why, -ENODEV, "there is no interface %s; `ip link` lists them", interface);
    if (!(flags.ifr_flags & IFF_UP))
        return FAIL(why, -ENETDOWN, "%s is down; run `ip link set %s up`", interface, interface);
    if (size.ifr_mtu > MAX_MTU)
        return FAIL(why, -EINVAL, "the MTU of %s is over %d; lower it", interface, MAX_MTU);
    *mtu = (unsigned)size.ifr_mtu;
    return true;
}

static int start(struct raw_port *port, const char *dpdk_name, uint32_t slot_bytes)
{
    port->pool = rte_pktmbuf_pool_create(dpdk_name, POOL_FRAMES, 0, 0,
                                         slot_bytes + RTE_PKTMBUF_HEADROOM, SOCKET_ID_ANY);
    if (!port->pool)
        return -rte_errno;
    int error = rte_eth_dev_configure(port->id, 1, 1, &(struct rte_eth_conf){0});
    error = error ?: rte_eth_rx_queue_setup(port->id, 0, 0, SOCKET_ID_ANY, NULL, port->pool);
    error = error ?: rte_eth_tx_queue_setup(port->id, 0, 0, SOCKET_ID_ANY, NULL);
    error = error ?: rte_eth_dev_start(port->id);
    return error ?: rte_eth_promiscuous_enable(port->id);
}

bool raw_port_open(struct raw_port *port, const char *name, const char *device, unsigned serial,
                   struct failure *why)
{
    if (strncmp(device, AF_PACKET_PREFIX, strlen(AF_PACKET_PREFIX)) != 0)
        return FAIL(why, -EINVAL, "a device is written \"" AF_PACKET_PREFIX "INTERFACE\"");
    const char *interface = device + strlen(AF_PACKET_PREFIX);
    unsigned mtu;
    if (!examine(interface, &mtu, why))
        return false;

    uint32_t slot_bytes = rte_align32pow2(mtu + FRAME_OVERHEAD_BYTES + SLOT_OVERHEAD_BYTES);
    char dpdk_name[RTE_MEMPOOL_NAMESIZE], arguments[128];
    (void)snprintf(dpdk_name, sizeof(dpdk_name), "net_af_packet%u", serial);
    (void)snprintf(arguments, sizeof(arguments), "iface=%s,blocksz=%u,framesz=%u,framecnt=%u",
                   interface, MIN_BLOCK_BYTES, slot_bytes, RING_BYTES / slot_bytes);
    *port = (struct raw_port){.max_frame_bytes = mtu + FRAME_OVERHEAD_BYTES};
    if (rte_eal_hotplug_add("vdev", dpdk_name, arguments) != 0 ||
        rte_eth_dev_get_port_by_name(dpdk_name, &port->id) != 0)
        return FAIL(why, -EIO,
                    "DPDK's af_packet driver did not take %s; it must be installed, "
                    "and able to lock %u MiB",
                    interface, 2 * RING_BYTES / MIB);
    port->name = strdup(name);
    port->device = strdup(device);
    int error = port->name && port->device ? start(port, dpdk_name, slot_bytes) : -ENOMEM;
    if (!error)
        return true;
    raw_port_close(port);
    return FAIL(why, error, "cannot start a port on %s: %s", interface, rte_strerror(-error));
}

void raw_port_close(struct raw_port *port)
{
    struct rte_eth_dev_info info;
    bool known = rte_eth_dev_info_get(port->id, &info) == 0;
    (void)rte_eth_promiscuous_disable(port->id);
    (void)rte_eth_dev_stop(port->id);
    (void)rte_eth_dev_close(port->id);
    if (known)
        (void)rte_dev_remove(info.device);
    rte_mempool_free(port->pool);
    free(port->name);
    free(port->device);
}

unsigned raw_port_receive(struct raw_port *port, struct rte_mbuf *frames[PORT_BURST_FRAMES])
{
    unsigned count = rte_eth_rx_burst(port->id, 0, frames, PORT_BURST_FRAMES), kept = 0;
    if (!count)
        return 0;
    for (unsigned i = 0; i < count; i++) {
        if (rte_pktmbuf_pkt_len(frames[i]) <= port->max_frame_bytes)
            frames[kept++] = frames[i];
        else
            rte_pktmbuf_free(frames[i]);
    }
    port->counters[PORT_RECEIVED] += kept;
    port->counters[PORT_OVERSIZED] += count - kept;
    return kept;
}

void raw_port_send(struct raw_port *port, struct rte_mbuf **frames, unsigned count)
{
    /* The kernel would stop at a frame that is too long, and send nothing behind it. */
    unsigned kept = 0;
    for (unsigned i = 0; i < count; i++) {
        const struct rte_ether_hdr *header = rte_pktmbuf_mtod(frames[i], struct rte_ether_hdr *);
        bool tagged = header->ether_type == RTE_BE16(RTE_ETHER_TYPE_VLAN);
        if (rte_pktmbuf_pkt_len(frames[i]) + (tagged ? 0 : RTE_VLAN_HLEN) <= port->max_frame_bytes)
            frames[kept++] = frames[i];
        else
            rte_pktmbuf_free(frames[i]);
    }
    unsigned sent = rte_eth_tx_burst(port->id, 0, frames, kept);
    rte_pktmbuf_free_bulk(frames + sent, kept - sent);
    port->counters[PORT_SENT] += sent;
    port->counters[PORT_UNSENT] += count - sent;
}
