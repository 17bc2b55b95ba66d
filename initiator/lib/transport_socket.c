#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/tcp_socket.h"
#include "common/util.h"
#include "initiator/lib/transport.h"

const bool transport_is_kernel = true;

int transport_connect(const struct addrinfo *to, uint32_t timeout_ms)
{
    int fd = socket(to->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    int error = connect(fd, to->ai_addr, to->ai_addrlen) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
        socklen_t length = sizeof(error);
        error = ETIMEDOUT;
        if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, (int)timeout_ms)) > 0)
            (void)getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length);
    }
    if (error) {
        close(fd);
        return -error;
    }
    tcp_socket_tune(fd);
    return fd;
}

void transport_close(int handle)
{
    close(handle);
}

ssize_t transport_receive(int handle, const struct iovec plan[2])
{
    return tcp_socket_receive(handle, plan);
}

ssize_t transport_send(int handle, const struct iovec *pieces, unsigned count)
{
    return tcp_socket_send(handle, pieces, count, 0);
}

void transport_mark(int handle, enum lane lane)
{
    tcp_socket_mark(handle, lane);
}

void transport_wait(struct pollfd *waits, unsigned count, uint64_t timeout_ns)
{
    struct timespec timeout = timespec_of(timeout_ns);
    (void)ppoll(waits, count, &timeout, NULL);
}
