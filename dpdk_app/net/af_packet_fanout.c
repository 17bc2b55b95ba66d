/*
 * DPDK 22.11's af_packet driver puts every socket in a fanout group that has the kernel reassemble
 * IPv4 fragments, and has no option against it. A reassembled packet is too long to forward. Our
 * ports have one queue and need no group, so the target exports its own setsockopt, which the
 * driver then calls.
 */
#include <linux/if_packet.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int setsockopt(int fd, int level, int option, const void *value, socklen_t length)
{
    if (level != SOL_PACKET || option != PACKET_FANOUT)
        return (int)syscall(SYS_setsockopt, fd, level, option, value, length);
    /* What this machine itself sends on the interface did not come from the wire. */
    const int on = 1;
    return (int)syscall(SYS_setsockopt, fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &on, sizeof(on));
}
