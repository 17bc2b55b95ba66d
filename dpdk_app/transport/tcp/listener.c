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
#include "dpdk_app/transport/tcp/kept_sockets.h"
#include "dpdk_app/transport/tcp/ports.h"
#include "dpdk_app/transport/tcp/socket_owner.h"
#include "ports/tcp/endpoint.h"

enum { NO_SOCKET = -1 };

/* One that has closed keeps its place until its last connection has gone. */
static struct acceptor {
    struct watcher watcher;
    struct listener listener;
    int fd;
    bool accepts;
} acceptors[MAX_LISTENERS];
static bool started, pretending;

static struct listener describe(const union socket_address *address)
{
    bool v4 = address->any.sa_family == AF_INET;
    struct listener described = {.family = address->any.sa_family,
                                 .wildcard = v4 ? address->v4.sin_addr.s_addr == INADDR_ANY
                                                : IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr),
                                 .number =
                                     ntohs(v4 ? address->v4.sin_port : address->v6.sin6_port)};
    inet_ntop(described.family, v4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr,
              described.address, sizeof(described.address));
    return described;
}

struct connection *listener_admit(struct stream *stream, const struct listener *listener,
                                  const union socket_address *local_address,
                                  const union socket_address *peer_address)
{
    struct connection *connection = connection_open(stream, listener);
    if (!connection)
        return NULL;
    struct nvme_queue *queue = &connection->queue;
    struct listener local = describe(local_address), peer = describe(peer_address);
    connection->admission.address_hash =
        (uint8_t)crc32_gzip_refl(0, (const uint8_t *)peer.address, strlen(peer.address));
    (void)ip_parse(peer.address, &queue->peer_address);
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
    struct stream *stream =
        getsockname(fd, &local_address.any, &length) == 0 ? socket_stream_create(fd) : NULL;
    struct connection *connection =
        stream ? listener_admit(stream, listener, &local_address, peer_address) : NULL;
    if (!stream)
        close(fd);
    if (connection)
        connection->queue.peer_uid = socket_owner(&local_address, peer_address);
}

static void accept_connection(struct watcher *watcher, uint32_t events)
{
    (void)events;
    struct acceptor *acceptor = CONTAINER_OF(watcher, struct acceptor, watcher);
    union socket_address peer = {0};
    socklen_t length = sizeof(peer);
    int fd = accept4(acceptor->fd, &peer.any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        open_connection(&acceptor->listener, fd, &peer);
    } else if (descriptors_ran_out(errno)) {
        log_line("refused a connection: %s; raise the limit on open files", strerror(errno));
        descriptors_turn_away(acceptor->fd, NULL);
        connections_drop_one_unassociated(); /* for the host's next try */
    }
}

static bool watch(struct acceptor *acceptor)
{
    acceptor->watcher.ready = accept_connection;
    return acceptor->fd == NO_SOCKET ||
           core_watch(CONTROL_CORE, acceptor->fd, EPOLLIN, &acceptor->watcher);
}

static int bind_socket(const union socket_address *address)
{
    const int on = 1;
    int fd = kept_socket_take(address);
    if (fd >= 0) {
        kept_socket_store(fd); /* which systemd ignores if it has it */
        return fd;
    }
    fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    (void)setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    (void)setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on));
    if (bind(fd, &address->any, sizeof(*address)) == 0 && listen(fd, MAX_CONNECTIONS) == 0) {
        kept_socket_store(fd);
        return fd;
    }
    int error = -errno;
    close(fd);
    return error;
}

struct listener *listener_find(const union socket_address *address)
{
    struct listener wanted = describe(address);
    for (unsigned i = 0; i < MAX_LISTENERS; i++) {
        struct listener *known = &acceptors[i].listener;
        if (acceptors[i].accepts && known->number == wanted.number &&
            strcmp(known->address, wanted.address) == 0)
            return known;
    }
    return NULL;
}

static bool has_connection(const struct listener *listener)
{
    for (unsigned number = 0; number < MAX_CONNECTIONS; number++) {
        const struct connection *connection = connection_by_number(number);
        if (connection && connection->queue.listener == listener)
            return true;
    }
    return false;
}

static struct listener *find_or_bind(const union socket_address *address, int *error)
{
    struct listener *known = listener_find(address), made = describe(address);
    if (known)
        return known;
    while (made.index < MAX_LISTENERS &&
           (listeners[made.index] || has_connection(&acceptors[made.index].listener)))
        made.index++;
    int fd = NO_SOCKET;
    if (made.index == MAX_LISTENERS ||
        (!pretending && !ports_have_address(made.address) && (fd = bind_socket(address)) < 0)) {
        *error = made.index == MAX_LISTENERS ? -ENOSPC : fd;
        return NULL;
    }
    struct acceptor *acceptor = &acceptors[made.index];
    *acceptor = (struct acceptor){.listener = made, .fd = fd, .accepts = true};
    listeners[made.index] = &acceptor->listener;
    if (!started || watch(acceptor))
        return &acceptor->listener;
    *error = -errno;
    listener_close(&acceptor->listener);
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

struct listener *listener_open(const char *address, const char *service, struct failure *why)
{
    union socket_address parsed;
    if (!listener_parse(address, service, &parsed, why))
        return NULL;
    int error = 0;
    struct listener *listener = find_or_bind(&parsed, &error);
    if (error == -ENOSPC)
        failure_set(why, error,
                    "cannot listen on %s port %s: too many listeners; a target has at most %d",
                    address, service, MAX_LISTENERS);
    else if (!listener)
        failure_set(why, error, "cannot listen on %s port %s: %s", address, service,
                    strerror(-error));
    return listener;
}

static void stop_accepting(struct acceptor *acceptor)
{
    if (acceptor->accepts && acceptor->fd != NO_SOCKET) {
        core_unwatch(CONTROL_CORE, acceptor->fd); /* closing would not, while systemd has a copy */
        close(acceptor->fd);
    }
    acceptor->fd = NO_SOCKET;
    acceptor->accepts = false;
}

void listener_close(struct listener *listener)
{
    struct acceptor *acceptor = &acceptors[listener->index];
    if (acceptor->accepts && acceptor->fd != NO_SOCKET)
        kept_socket_forget(acceptor->fd);
    stop_accepting(acceptor);
    listeners[listener->index] = NULL;
    json_decref(listener->tenants);
    listener->tenants = NULL;
    for (unsigned number = 0; number < MAX_CONNECTIONS; number++) {
        struct connection *connection = (struct connection *)connection_by_number(number);
        if (connection && connection->queue.listener == listener)
            io_queue_cancel(&connection->queue.io);
    }
}

void listeners_only_pretend(void)
{
    pretending = true;
}

void listeners_start(void)
{
    for (unsigned i = 0; !started && i < MAX_LISTENERS; i++) {
        if (acceptors[i].accepts && !watch(&acceptors[i]))
            log_line("cannot poll listener %s: %s", listeners[i]->address, strerror(errno));
    }
    started = true;
    kept_sockets_drop_rest();
}

bool listeners_started(void)
{
    return started;
}

void listeners_stop_accepting(void)
{
    for (unsigned i = 0; i < MAX_LISTENERS; i++)
        stop_accepting(&acceptors[i]);
}
