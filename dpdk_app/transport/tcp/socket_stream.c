/* A stream on a kernel socket. */
#include <time.h> /* first: linux/errqueue.h needs it */

#include <errno.h>
#include <linux/errqueue.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/tcp_socket.h"
#include "dpdk_app/transport/tcp/connection.h"

struct socket_stream {
    struct stream stream;
    struct watcher watcher;
    int fd;
    bool has_lent;
};

static int fd_of(const struct stream *stream)
{
    return CONTAINER_OF(stream, struct socket_stream, stream)->fd;
}

static ssize_t socket_receive(struct stream *stream, const struct iovec plan[2])
{
    return tcp_socket_receive(fd_of(stream), plan);
}

static ssize_t socket_send(void *stream, const struct iovec *pieces, unsigned count)
{
    return tcp_socket_send(fd_of(stream), pieces, count, 0);
}

static ssize_t socket_lend(struct stream *stream, const struct iovec *pieces, unsigned count,
                           bool *lends, bool more)
{
    struct socket_stream *self = CONTAINER_OF(stream, struct socket_stream, stream);
    if (*lends && !self->has_lent)
        *lends = self->has_lent =
            setsockopt(self->fd, SOL_SOCKET, SO_ZEROCOPY, &(int){1}, sizeof(int)) == 0;
    int flags = more ? MSG_MORE : 0;
    ssize_t sent = tcp_socket_send(self->fd, pieces, count, flags | (*lends ? MSG_ZEROCOPY : 0));
    if (!*lends || sent != -ENOBUFS) /* the limit on locked memory */
        return sent;
    *lends = false;
    return tcp_socket_send(self->fd, pieces, count, flags);
}

static void collect_returns(struct socket_stream *self)
{
    struct sock_extended_err report;
    union {
        struct cmsghdr header;
        uint8_t bytes[CMSG_SPACE(sizeof(report) + sizeof(struct sockaddr_in6))];
    } control;
    while (recvmsg(self->fd,
                   &(struct msghdr){.msg_control = &control, .msg_controllen = sizeof(control)},
                   MSG_ERRQUEUE | MSG_DONTWAIT) >= 0) {
        memcpy(&report, CMSG_DATA(&control.header), sizeof(report));
        if (report.ee_origin == SO_EE_ORIGIN_ZEROCOPY)
            connection_note_returned(self->stream.connection, report.ee_info, report.ee_data,
                                     report.ee_code & SO_EE_CODE_ZEROCOPY_COPIED);
    }
}

/* An error that ends the connection comes with a hang-up. Alone, it is news of a zero-copy send. */
static void socket_ready(struct watcher *watcher, uint32_t events)
{
    struct socket_stream *self = CONTAINER_OF(watcher, struct socket_stream, watcher);
    if ((events & EPOLLERR) && self->has_lent)
        collect_returns(self);
    connection_ready(self->stream.connection, events & EPOLLIN, events & EPOLLOUT,
                     events & (EPOLLRDHUP | EPOLLHUP));
}

static bool socket_attach(struct stream *stream, struct core *core)
{
    struct socket_stream *self = CONTAINER_OF(stream, struct socket_stream, stream);
    return core_watch(core, self->fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, &self->watcher);
}

static void socket_detach(struct stream *stream, struct core *core)
{
    core_unwatch(core, fd_of(stream));
}

static void socket_mark(struct stream *stream, enum lane lane)
{
    tcp_socket_mark(fd_of(stream), lane);
}

static bool socket_hung_up(const struct stream *stream)
{
    struct pollfd probe = {.fd = fd_of(stream), .events = POLLRDHUP};
    return poll(&probe, 1, 0) > 0 && (probe.revents & ~POLLERR);
}

static bool socket_is_queued(const struct stream *stream)
{
    /* A bare acknowledgement is counted as 2 bytes. */
    uint32_t memory[SK_MEMINFO_VARS] = {0};
    (void)getsockopt(fd_of(stream), SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof(memory)});
    return memory[SK_MEMINFO_WMEM_ALLOC] > KIB;
}

static void socket_end_output(struct stream *stream)
{
    (void)shutdown(fd_of(stream), SHUT_WR);
}

static void socket_destroy(struct stream *stream)
{
    close(fd_of(stream));
    free(CONTAINER_OF(stream, struct socket_stream, stream));
}

static bool socket_is_unacknowledged(const struct stream *stream)
{
    int bytes = 0;
    return ioctl(fd_of(stream), SIOCOUTQ, &bytes) == 0 && bytes;
}

static const struct stream_ops socket_ops = {socket_receive,
                                             socket_send,
                                             socket_attach,
                                             socket_detach,
                                             socket_mark,
                                             socket_hung_up,
                                             socket_is_queued,
                                             socket_end_output,
                                             socket_destroy,
                                             NULL,
                                             socket_is_unacknowledged,
                                             NULL,
                                             socket_lend};

struct stream *socket_stream_create(int fd)
{
    struct socket_stream *self = malloc(sizeof(*self));
    if (!self)
        return NULL;
    tcp_socket_tune(fd);
    tcp_socket_limit_silence(fd);
    *self = (struct socket_stream){{&socket_ops, NULL}, {socket_ready}, fd};
    return &self->stream;
}
