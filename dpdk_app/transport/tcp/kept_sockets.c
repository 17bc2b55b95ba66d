#include "dpdk_app/transport/tcp/kept_sockets.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static int inherited[MAX_LISTENERS];
static unsigned inherited_count;

/* A socket is stored under the number of its inode, which all its copies share. */
static void tell_systemd(const char *order, int fd, bool sends_it)
{
    const char *path = getenv("NOTIFY_SOCKET") ?: "";
    struct sockaddr_un manager = {.sun_family = AF_UNIX};
    struct stat facts;
    if (!*path || strlen(path) >= sizeof(manager.sun_path) || fstat(fd, &facts) != 0)
        return;
    memcpy(manager.sun_path, path, strlen(path));
    if (*path == '@')
        *manager.sun_path = '\0';
    char text[64];
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = {0};
    int length = snprintf(text, sizeof(text), "%s=1\nFDNAME=listener-%lu", order,
                          (unsigned long)facts.st_ino);
    struct msghdr message = {.msg_name = &manager,
                             .msg_namelen = offsetof(struct sockaddr_un, sun_path) + strlen(path),
                             .msg_iov = &(struct iovec){text, (size_t)length},
                             .msg_iovlen = 1};
    if (sends_it) {
        message.msg_control = control;
        message.msg_controllen = sizeof(control);
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
    }
    int channel = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (channel < 0)
        return;
    (void)sendmsg(channel, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    close(channel);
}

void kept_socket_store(int fd)
{
    tell_systemd("FDSTORE", fd, true);
}

/* Shutting it down frees its address at once, whoever still has a copy. */
void kept_socket_forget(int fd)
{
    tell_systemd("FDSTOREREMOVE", fd, false);
    (void)shutdown(fd, SHUT_RDWR);
}

void kept_sockets_inherit(int fd)
{
    int listens = false;
    if (inherited_count < MAX_LISTENERS &&
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof(listens)}) == 0 &&
        listens && fcntl(fd, F_SETFL, O_NONBLOCK) == 0 && fcntl(fd, F_SETFD, FD_CLOEXEC) == 0)
        inherited[inherited_count++] = fd;
    else
        close(fd);
}

static int take_at(unsigned place)
{
    int fd = inherited[place];
    inherited[place] = inherited[--inherited_count];
    return fd;
}

static void drop_at(unsigned place)
{
    int fd = take_at(place);
    kept_socket_forget(fd);
    close(fd);
}

static bool is_wildcard(const union socket_address *address)
{
    return address->any.sa_family == AF_INET ? address->v4.sin_addr.s_addr == INADDR_ANY
                                             : IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

int kept_socket_take(const union socket_address *address)
{
    for (unsigned place = inherited_count; place-- > 0;) {
        union socket_address bound;
        memset(&bound, 0, sizeof(bound));
        socklen_t length = sizeof(bound);
        if (getsockname(inherited[place], &bound.any, &length) != 0 ||
            bound.any.sa_family != address->any.sa_family ||
            bound.v4.sin_port != address->v4.sin_port)
            continue;
        if (memcmp(&bound, address, length) == 0)
            return take_at(place);
        if (is_wildcard(&bound) || is_wildcard(address))
            drop_at(place);
    }
    return -1;
}

void kept_sockets_drop_rest(void)
{
    while (inherited_count)
        drop_at(0);
}
