#include "initiator/tools/arrival.h"

#include <string.h>
#include <sys/socket.h>

#include "common/tcp_socket.h"
#include "common/util.h"

static __thread bool is_listening;
static __thread uint64_t latest_ns;

void arrival_listen(bool listening)
{
    is_listening = listening;
    latest_ns = 0;
}

uint64_t arrival_ns(void)
{
    return latest_ns;
}

static void note_stamp(const struct cmsghdr *header)
{
    struct timespec stamp, now;
    memcpy(&stamp, CMSG_DATA(header), sizeof(stamp));
    clock_gettime(CLOCK_REALTIME, &now);
    latest_ns = monotonic_ns() - (now.tv_sec - stamp.tv_sec) * NS_PER_SECOND -
                (now.tv_nsec - stamp.tv_nsec);
}

ssize_t plain_receive(int fd, const struct iovec plan[2]) __asm__("__real_tcp_socket_receive");
ssize_t stamped_receive(int fd, const struct iovec plan[2]) __asm__("__wrap_tcp_socket_receive");

ssize_t stamped_receive(int fd, const struct iovec plan[2])
{
    if (!is_listening)
        return plain_receive(fd, plan);
    union {
        struct cmsghdr header;
        uint8_t bytes[CMSG_SPACE(sizeof(struct timespec))];
    } control;
    struct msghdr message = {.msg_iov = (struct iovec *)plan,
                             .msg_iovlen = 2,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    ssize_t result = recvmsg(fd, &message, MSG_DONTWAIT);
    if (result <= 0)
        return tcp_socket_received(result);
    if (CMSG_FIRSTHDR(&message))
        note_stamp(&control.header);
    else
        (void)setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &(int){1}, sizeof(int));
    return result;
}
