/* Two faults of DPDK's drivers, mended by exporting a function that the driver then calls. */
#include <dlfcn.h>
#include <linux/if_packet.h>
#include <rte_interrupts.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ports/raw_port.h"

/*
 * af_packet puts its sockets in a fanout group that has the kernel reassemble IPv4 fragments:
 * always in DPDK 22.11, and later with several queues. A reassembled packet is too long to forward.
 * Our ports have one queue, and need no group.
 */
int setsockopt(int fd, int level, int option, const void *value, socklen_t length)
{
    if (level == SOL_PACKET && option == PACKET_FANOUT)
        return 0;
    /* Every version asks for a ring. What this machine sends on the interface must stay out of it.
     */
    const int on = 1;
    if (level == SOL_PACKET && option == PACKET_RX_RING &&
        syscall(SYS_setsockopt, fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &on, sizeof(on)) != 0)
        return -1;
    return (int)syscall(SYS_setsockopt, fd, level, option, value, length);
}

/*
 * When its peer leaves, memif unmaps the rings under any core that is polling them. It calls this
 * after it has shut out new bursts, and before it unmaps.
 */
int rte_intr_callback_unregister(const struct rte_intr_handle *intr_handle, rte_intr_callback_fn cb,
                                 void *cb_arg)
{
    raw_ports_await_bursts();
    __typeof__(rte_intr_callback_unregister) *original = dlsym(RTLD_NEXT, __func__);
    return original(intr_handle, cb, cb_arg);
}
