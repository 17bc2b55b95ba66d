/* A stream on a kernel socket. */
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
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
    return tcp_socket_send(fd_of(stream), pieces, count);
}

static void socket_ready(struct watcher *watcher, uint32_t events)
{
    struct socket_stream *self = CONTAINER_OF(watcher, struct socket_stream, watcher);
    connection_ready(self->stream.connection, events & EPOLLIN, events & EPOLLOUT,
                     events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR));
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
    return poll(&probe, 1, 0) > 0;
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

static const struct stream_ops socket_ops = {
    socket_receive, socket_send,    socket_attach,           socket_detach,
    socket_mark,    socket_hung_up, socket_is_queued,        socket_end_output,
    socket_destroy, NULL,           socket_is_unacknowledged};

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
