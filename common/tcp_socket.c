#include "common/tcp_socket.h"

#include <errno.h>
#include <linux/pkt_sched.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "common/util.h"

enum {
    MAX_UNSENT_BYTES = 256 * KIB,
    PROBE_AFTER_IDLE_S = 30,
    PROBE_INTERVAL_S = 5,
};

static ssize_t outcome(ssize_t result)
{
    if (result >= 0)
        return result;
    return errno == EAGAIN || errno == EINTR ? 0 : -errno;
}

ssize_t tcp_socket_received(ssize_t result)
{
    return result == 0 ? -ECONNRESET : outcome(result);
}

ssize_t tcp_socket_receive(int fd, const struct iovec plan[2])
{
    ssize_t result;
    if (plan[0].iov_len) {
        struct msghdr message = {.msg_iov = (struct iovec *)plan, .msg_iovlen = 2};
        result = recvmsg(fd, &message, MSG_DONTWAIT);
    } else {
        result = recv(fd, plan[1].iov_base, plan[1].iov_len, MSG_DONTWAIT);
    }
    return tcp_socket_received(result);
}

ssize_t tcp_socket_send(int fd, const struct iovec *pieces, unsigned count, int flags)
{
    struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = count};
    return outcome(sendmsg(fd, &message, flags | MSG_DONTWAIT | MSG_NOSIGNAL));
}

/* Every option here is advice: the connection is correct without it. */
static void advise(int fd, int level, int option, int value)
{
    (void)setsockopt(fd, level, option, &value, sizeof(value));
}

void tcp_socket_tune(int fd)
{
    advise(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    advise(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, MAX_UNSENT_BYTES);
    advise(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    advise(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_AFTER_IDLE_S);
    advise(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_INTERVAL_S);
}

void tcp_socket_limit_silence(int fd)
{
    enum { SILENCE_LIMIT_S = 20 };
    advise(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_INTERVAL_S);
    advise(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, SILENCE_LIMIT_S * 1000);
}

void tcp_socket_mark(int fd, enum lane lane)
{
    bool urgent = lane == LANE_LATENCY;
    int traffic_class = urgent ? IPTOS_DSCP_EF : 0;
    advise(fd, IPPROTO_IP, IP_TOS, traffic_class);
    advise(fd, IPPROTO_IPV6, IPV6_TCLASS, traffic_class);
    /* Last, because IP_TOS sets a priority of its own. */
    advise(fd, SOL_SOCKET, SO_PRIORITY, urgent ? TC_PRIO_INTERACTIVE : TC_PRIO_BESTEFFORT);
}
