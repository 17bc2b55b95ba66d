#include "ports/port_drivers.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <rte_ethdev.h>
#include <rte_pci.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "ports/frame_pool.h"

enum {
    MIN_MTU = 576,
    MAX_MTU = 16000,
    /* The kernel's header, and enough to tell a frame that it had to cut from a whole one. */
    SLOT_OVERHEAD_BYTES = 128,
    PACKET_BLOCK_BYTES = 64 * KIB,
    PACKET_RING_BYTES = 8 * MIB,
    XDP_MAX_MTU = 3000, /* a frame, its mbuf and the kernel's headroom share a page */
    MEMIF_LOG2_SLOTS = 8,
};

/* Asks by a packet socket, so that a lack of privilege shows here and not inside the driver. */
static bool examine(const char *interface, struct port_plan *plan, struct failure *why)
{
    struct ifreq flags = {0};
    if (!*interface || strlen(interface) >= IFNAMSIZ || strpbrk(interface, ",=[]"))
        return FAIL(why, -EINVAL, "\"%s\" is not an interface name that DPDK can take", interface);
    memcpy(flags.ifr_name, interface, strlen(interface));
    struct ifreq size = flags, query = flags;
    struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};
    query.ifr_data = (void *)&channels;
    int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return FAIL(why, -errno,
                    "cannot open a packet socket: %s; run as root, or grant "
                    "CAP_NET_RAW, CAP_NET_ADMIN and CAP_IPC_LOCK",
                    strerror(errno));
    bool found = ioctl(fd, SIOCGIFFLAGS, &flags) == 0 && ioctl(fd, SIOCGIFMTU, &size) == 0;
    (void)ioctl(fd, SIOCETHTOOL, &query);
    close(fd);
    if (!found)
        return FAIL(why, -ENODEV, "there is no interface %s; `ip link` lists them", interface);
    if (!(flags.ifr_flags & IFF_UP))
        return FAIL(why, -ENETDOWN, "%s is down; run `ip link set %s up`", interface, interface);
    int limit = plan->driver == DRIVER_AF_XDP ? XDP_MAX_MTU : MAX_MTU;
    if (size.ifr_mtu > limit)
        return FAIL(why, -EINVAL, "the MTU of %s is over %d; lower it", interface, limit);
    if (plan->mtu > (unsigned)size.ifr_mtu)
        return FAIL(why, -EINVAL, "the MTU of %s is only %d; run `ip link set %s mtu %u`",
                    interface, size.ifr_mtu, interface, plan->mtu);
    plan->mtu = plan->mtu ?: (unsigned)size.ifr_mtu;
    /* DPDK's driver can take several queues only if they are combined ones. */
    if (plan->driver == DRIVER_AF_XDP && channels.rx_count &&
        channels.combined_count + channels.rx_count > 1)
        return FAIL(why, -EINVAL, "%s has separate receive queues; run `ethtool -L %s rx %d`",
                    interface, interface, !channels.combined_count);
    plan->queue_count = MAX(channels.combined_count, 1U);
    return true;
}

static bool plan_af_packet(struct port_plan *plan, const char *interface, struct failure *why)
{
    if (!examine(interface, plan, why))
        return false;
    plan->queue_count = 1;
    plan->buffer_bytes = rte_align32pow2(plan->mtu + FRAME_OVERHEAD_BYTES + SLOT_OVERHEAD_BYTES);
    plan->remedy = "DPDK's af_packet driver must be installed, and able to lock 16 MiB";
    (void)snprintf(plan->arguments, sizeof(plan->arguments),
                   "iface=%s,blocksz=%u,framesz=%u,framecnt=%u", interface, PACKET_BLOCK_BYTES,
                   plan->buffer_bytes, PACKET_RING_BYTES / plan->buffer_bytes);
    return true;
}

/* A frame may come on any of the interface's queues, so each needs a socket. */
static bool plan_af_xdp(struct port_plan *plan, const char *interface, unsigned max_queues,
                        struct failure *why)
{
    if (!examine(interface, plan, why))
        return false;
    if (plan->queue_count > max_queues)
        return FAIL(why, -EINVAL,
                    "%s has %u receive queues, and each needs a core; run `ethtool -L %s "
                    "combined %u`",
                    interface, plan->queue_count, interface, max_queues);
    plan->buffer_bytes = XDP_FRAME_BYTES;
    plan->remedy = "DPDK's af_xdp driver must be installed, the interface free of other XDP "
                   "programs and sockets, and the process root";
    (void)snprintf(plan->arguments, sizeof(plan->arguments), "iface=%s,queue_count=%u", interface,
                   plan->queue_count);
    return true;
}

/* Takes away a socket that a target left when it was killed. */
static bool claim_socket(const struct sockaddr_un *address, struct failure *why)
{
    struct stat facts;
    if (lstat(address->sun_path, &facts) != 0)
        return true;
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    /* Of the wrong type, so that a live one refuses it differently and hears nothing of it. */
    bool stale = S_ISSOCK(facts.st_mode) &&
                 connect(fd, (const void *)address, sizeof(*address)) != 0 && errno == ECONNREFUSED;
    close(fd);
    return (stale && unlink(address->sun_path) == 0) ||
           FAIL(why, -EEXIST, "%s is in use; choose another path", address->sun_path);
}

static bool plan_memif(struct port_plan *plan, const char *path, bool is_guest, struct failure *why)
{
    struct sockaddr_un address = {AF_UNIX};
    if (!*path || strlen(path) >= sizeof(address.sun_path) || strpbrk(path, ",=[]"))
        return FAIL(why, -EINVAL, "a memif socket's path has 1 to %zu bytes, and none of , = [ ]",
                    sizeof(address.sun_path) - 1);
    memcpy(address.sun_path, path, strlen(path));
    plan->own_socket = is_guest ? NULL : path;
    plan->mtu = plan->mtu ?: MAX_MTU;
    plan->queue_count = 1;
    plan->buffer_bytes = roundup(plan->mtu + FRAME_OVERHEAD_BYTES, RTE_CACHE_LINE_SIZE);
    plan->remedy = is_guest ? "a target must be serving on that socket, to nobody else"
                            : "DPDK's memif driver must be installed, and the socket's folder "
                              "exist and be writable";
    (void)snprintf(plan->arguments, sizeof(plan->arguments),
                   "role=%s,socket-abstract=no,socket=%s,bsize=%u,rsize=%u",
                   is_guest ? "client" : "server", path, plan->buffer_bytes, MEMIF_LOG2_SLOTS);
    return is_guest || claim_socket(&address, why);
}

bool port_is_on_pci(const char *device)
{
    return rte_pci_addr_parse(device, &(struct rte_pci_addr){0}) == 0;
}

static bool plan_pci(struct port_plan *plan, const struct port_request *request,
                     struct failure *why)
{
    struct rte_pci_addr address;
    if (rte_pci_addr_parse(request->device, &address) != 0)
        return FAIL(why, -EINVAL,
                    "a device is a PCI address, af_xdp:INTERFACE, af_packet:INTERFACE or "
                    "memif:SOCKET");
    rte_pci_device_name(&address, plan->dpdk_name, sizeof(plan->dpdk_name));
    uint16_t id;
    struct rte_eth_dev_info info;
    if (rte_eth_dev_get_port_by_name(plan->dpdk_name, &id) || rte_eth_dev_info_get(id, &info))
        return FAIL(why, -EIO,
                    "DPDK did not take %s; it must be a NIC that DPDK has a driver for, and be "
                    "named when the target starts; `laneway doctor` says how to bind it",
                    request->device);
    if (plan->mtu > info.max_mtu)
        return FAIL(why, -EINVAL, "%s takes an MTU of at most %u", request->device, info.max_mtu);
    /* gVNIC's is its network's, which is often less. */
    plan->mtu = plan->mtu ?: MIN((unsigned)RTE_ETHER_MTU, info.max_mtu);
    plan->queue_count = request->core_count;
    plan->buffer_bytes = roundup(plan->mtu + FRAME_OVERHEAD_BYTES + SLOT_OVERHEAD_BYTES, 2 * KIB);
    plan->remedy = "its driver gives the reason in the target's log";
    return true;
}

bool port_plan_make(struct port_plan *plan, const struct port_request *request, unsigned serial,
                    struct failure *why)
{
    static const char *const prefixes[] = {"af_packet:", "af_xdp:", "memif:", ""};
    if (request->mtu && (request->mtu < MIN_MTU || request->mtu > MAX_MTU))
        return FAIL(why, -EINVAL, "an MTU is from %d to %d", MIN_MTU, MAX_MTU);
    *plan = (struct port_plan){.mtu = request->mtu};
    while (strncmp(request->device, prefixes[plan->driver], strlen(prefixes[plan->driver])) != 0)
        plan->driver++;
    int prefix_bytes = (int)strlen(prefixes[plan->driver]);
    const char *name = request->device + prefix_bytes;
    if (plan->driver == DRIVER_PCI)
        return plan_pci(plan, request, why);
    (void)snprintf(plan->dpdk_name, sizeof(plan->dpdk_name), "net_%.*s%u", prefix_bytes - 1,
                   request->device, serial);
    if (plan->driver == DRIVER_AF_PACKET)
        return plan_af_packet(plan, name, why);
    if (plan->driver == DRIVER_AF_XDP)
        return plan_af_xdp(plan, name, request->core_count, why);
    return plan_memif(plan, name, request->is_guest, why);
}
