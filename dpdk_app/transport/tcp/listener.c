#include "dpdk_app/transport/tcp/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "dpdk_app/runtime/descriptors.h"
#include "dpdk_app/runtime/log.h"
#include "dpdk_app/transport/tcp/connection.h"
#include "dpdk_app/transport/tcp/ports.h"

enum { NO_SOCKET = -1 };

static struct listener {
    struct watcher watcher;
    struct port port;
    int fd;
    bool closed;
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
    connection->address_hash =
        (uint8_t)crc32_gzip_refl(0, (const uint8_t *)peer.address, strlen(peer.address));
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
    } else if (descriptors_ran_out(errno)) {
        log_line("refused a connection: %s; raise the limit on open files", strerror(errno));
        descriptors_turn_away(listener->fd, NULL);
        connections_drop_a_stranger(); /* for the host's next try */
    }
}

static bool watch(struct listener *listener)
{
    listener->watcher.ready = accept_connection;
    return listener->fd == NO_SOCKET ||
           core_watch(CONTROL_CORE, listener->fd, EPOLLIN, &listener->watcher);
}

static int bind_socket(const union socket_address *address)
{
    const int on = 1;
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    (void)setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    (void)setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on));
    if (bind(fd, &address->any, sizeof(*address)) == 0 && listen(fd, MAX_CONNECTIONS) == 0)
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
        if (!listeners[i].closed && known->number == port.number &&
            strcmp(known->address, port.address) == 0)
            return known;
    }
    return NULL;
}

static bool has_connection(const struct listener *listener)
{
    for (unsigned number = 0; number < MAX_CONNECTIONS; number++) {
        const struct connection *connection = connection_by_number(number);
        if (connection && connection->queue.port == &listener->port)
            return true;
    }
    return false;
}

static const struct port *find_or_bind(const union socket_address *address, int *error)
{
    const struct port *known = listener_find(address);
    if (known)
        return known;
    struct port port = describe(address);
    while (port.index < listener_count &&
           (!listeners[port.index].closed || has_connection(&listeners[port.index])))
        port.index++;
    int fd = NO_SOCKET;
    if (port.index == MAX_PORTS ||
        (!ports_have_address(port.address) && (fd = bind_socket(address)) < 0)) {
        *error = port.index == MAX_PORTS ? -ENOSPC : fd;
        return NULL;
    }
    struct listener *listener = &listeners[port.index];
    *listener = (struct listener){.port = port, .fd = fd};
    listener_count = MAX(listener_count, port.index + 1);
    if (!started || watch(listener))
        return &listener->port;
    *error = -errno;
    listener_close(&listener->port);
    return NULL;
}

bool listener_parse(const char *address, const char *service, union socket_address *parsed,
                    struct failure *why)
{
    char *end;
    unsigned long number = strtoul(service, &end, 10);
    struct addrinfo *found;
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                             .ai_socktype = SOCK_STREAM};
    if (*end || !number || number > UINT16_MAX || getaddrinfo(address, service, &hints, &found))
        return FAIL(why, -EINVAL, "a listener needs an IP address, and a port from 1 to 65535");
    *parsed = (union socket_address){0};
    memcpy(parsed, found->ai_addr, MIN(found->ai_addrlen, sizeof(*parsed)));
    freeaddrinfo(found);
    return true;
}

const struct port *listener_open(const char *address, const char *service, struct failure *why)
{
    union socket_address parsed;
    if (!listener_parse(address, service, &parsed, why))
        return NULL;
    int error = 0;
    const struct port *port = find_or_bind(&parsed, &error);
    if (error == -ENOSPC)
        failure_set(why, error,
                    "cannot listen on %s port %s: too many listeners; a target has at most %d",
                    address, service, MAX_PORTS);
    else if (!port)
        failure_set(why, error, "cannot listen on %s port %s: %s", address, service,
                    strerror(-error));
    return port;
}

static void stop_accepting(struct listener *listener)
{
    if (listener->fd != NO_SOCKET)
        close(listener->fd);
    listener->fd = NO_SOCKET;
    listener->closed = true;
}

void listener_close(const struct port *port)
{
    stop_accepting(&listeners[port->index]);
    LIST_EACH (connection, &CONTROL_CORE->connections, struct connection, core_link) {
        if (connection->queue.port == port)
            queue_cancel(&connection->queue);
    }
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

void listeners_stop_accepting(void)
{
    for (unsigned i = 0; i < listener_count; i++)
        stop_accepting(&listeners[i]);
}
