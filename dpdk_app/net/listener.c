#include "dpdk_app/net/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "dpdk_app/core/log.h"
#include "dpdk_app/net/connection.h"
#include "dpdk_app/net/ports.h"

enum { NO_SOCKET = -1 };

static struct listener {
    struct watcher watcher;
    struct port port;
    int fd;
} listeners[MAX_PORTS];
static unsigned listener_count;
static bool started;

static struct port describe(const union socket_address *address)
{
    bool v4 = address->any.sa_family == AF_INET;
    struct port port = {.family = address->any.sa_family,
                        .wildcard = v4 ? address->v4.sin_addr.s_addr == INADDR_ANY
                                       : IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr),
                        .number = ntohs(v4 ? address->v4.sin_port : address->v6.sin6_port)};
    inet_ntop(port.family, v4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr,
              port.address, sizeof(port.address));
    return port;
}

struct connection *listener_admit(struct stream *stream, const struct port *port,
                                  const union socket_address *local_address,
                                  const union socket_address *peer_address)
{
    struct connection *connection = connection_open(stream, port);
    if (!connection)
        return NULL;
    struct nvme_queue *queue = &connection->queue;
    struct port local = describe(local_address), peer = describe(peer_address);
    memcpy(queue->local_address, local.address, sizeof(queue->local_address));
    (void)snprintf(queue->peer, sizeof(queue->peer), peer.family == AF_INET ? "%s:%u" : "[%s]:%u",
                   peer.address, peer.number);
    return connection;
}

static void open_connection(const struct listener *listener, int fd,
                            const union socket_address *peer_address)
{
    union socket_address local_address = {0};
    socklen_t length = sizeof(local_address);
    struct stream *stream = NULL;
    if (getsockname(fd, &local_address.any, &length) == 0 && (stream = socket_stream_create(fd)))
        listener_admit(stream, &listener->port, &local_address, peer_address);
    else
        close(fd);
}

static void accept_connection(struct watcher *watcher, uint32_t events)
{
    (void)events;
    struct listener *listener = CONTAINER_OF(watcher, struct listener, watcher);
    union socket_address peer = {0};
    socklen_t length = sizeof(peer);
    int fd = accept4(listener->fd, &peer.any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        open_connection(listener, fd, &peer);
    } else if (errno == EMFILE || errno == ENFILE) {
        log_line("cannot accept a connection: %s; raise the limit on open files", strerror(errno));
        usleep(1000); /* the listener stays ready, so do not spin on it */
    }
}

static bool watch(struct listener *listener)
{
    listener->watcher.ready = accept_connection;
    return listener->fd == NO_SOCKET ||
           core_watch(CONTROL_CORE, listener->fd, EPOLLIN, &listener->watcher);
}

static int bind_socket(const struct addrinfo *address)
{
    const int on = 1;
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    (void)setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    (void)setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on));
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, MAX_CONNECTIONS) == 0)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

const struct port *listener_find(const union socket_address *address)
{
    struct port port = describe(address);
    for (unsigned i = 0; i < listener_count; i++) {
        const struct port *known = &listeners[i].port;
        if (known->number == port.number && strcmp(known->address, port.address) == 0)
            return known;
    }
    return NULL;
}

static const struct port *find_or_bind(const struct addrinfo *address, int *error)
{
    union socket_address copy = {0};
    memcpy(&copy, address->ai_addr, MIN(address->ai_addrlen, sizeof(copy)));
    const struct port *known = listener_find(&copy);
    if (known)
        return known;
    struct port port = describe(&copy);
    port.index = listener_count;
    int fd = NO_SOCKET;
    if (listener_count == MAX_PORTS ||
        (!ports_have_address(port.address) && (fd = bind_socket(address)) < 0)) {
        *error = listener_count == MAX_PORTS ? -ENOSPC : fd;
        return NULL;
    }
    struct listener *listener = &listeners[listener_count];
    *listener = (struct listener){.port = port, .fd = fd};
    if (started && !watch(listener)) {
        *error = -errno;
        close(fd);
        return NULL;
    }
    listener_count++;
    return &listener->port;
}

const struct port *listener_open(const char *address, const char *service, struct failure *why)
{
    char *end;
    unsigned long number = strtoul(service, &end, 10);
    struct addrinfo *found;
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                             .ai_socktype = SOCK_STREAM};
    if (*end || !number || number > UINT16_MAX || getaddrinfo(address, service, &hints, &found)) {
        failure_set(why, -EINVAL, "a listener needs an IP address, and a port from 1 to 65535");
        return NULL;
    }
    int error = 0;
    const struct port *port = find_or_bind(found, &error);
    freeaddrinfo(found);
    if (!port)
        failure_set(why, error, "cannot listen on %s port %s: %s", address, service,
                    error == -ENOSPC ? "too many listeners" : strerror(-error));
    return port;
}

void listeners_start(void)
{
    for (unsigned i = 0; !started && i < listener_count; i++) {
        if (!watch(&listeners[i]))
            log_line("cannot poll listener %s: %s", listeners[i].port.address, strerror(errno));
    }
    started = true;
}

bool listeners_started(void)
{
    return started;
}

void listeners_close(void)
{
    while (listener_count)
        close(listeners[--listener_count].fd);
}
