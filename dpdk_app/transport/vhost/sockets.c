#include "dpdk_app/transport/vhost/sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "dpdk_app/runtime/descriptors.h"
#include "dpdk_app/runtime/log.h"

struct list vhost_sockets = {&vhost_sockets, &vhost_sockets};
static unsigned socket_count;

struct vhost_socket *vhost_socket_at(const char *path)
{
    LIST_EACH (socket, &vhost_sockets, struct vhost_socket, link) {
        if (strcmp(socket->terms.path, path) == 0)
            return socket;
    }
    return NULL;
}

const struct guest *vhost_socket_guest(const struct vhost_socket *socket)
{
    LIST_EACH (guest, &guests, struct guest, link) {
        if (!guest->admin.io.cancelled && strcmp(guest->terms.path, socket->terms.path) == 0)
            return guest;
    }
    return NULL;
}

static void accept_guest(struct watcher *watcher, uint32_t events)
{
    (void)events;
    struct vhost_socket *socket = CONTAINER_OF(watcher, struct vhost_socket, watcher);
    int fd = accept4(socket->fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0) {
        if (descriptors_ran_out(errno))
            descriptors_turn_away(socket->fd, NULL);
        return;
    }
    struct failure why = {0};
    if (!guest_admit(&socket->terms, fd, &why)) {
        close(fd);
        if (strcmp(why.text, socket->refusal.text) != 0) /* a monitor tries each second */
            log_line("refused a guest on %s: %s", socket->terms.path, why.text);
    }
    socket->refusal = why;
}

bool vhost_socket_create(const struct vhost_terms *terms, int listening_fd, struct failure *why)
{
    if (vhost_socket_at(terms->path))
        return FAIL(why, -EEXIST, "%s is a vhost socket already", terms->path);
    if (socket_count == MAX_VHOST_SOCKETS)
        return FAIL(why, -ENOSPC, "a target has at most %d vhost sockets", MAX_VHOST_SOCKETS);
    if (!guests_prepare(why))
        return false;
    struct vhost_socket *socket = malloc(sizeof(*socket));
    if (!socket)
        return FAIL(why, -ENOMEM, "no memory for a socket");
    *socket = (struct vhost_socket){
        .terms = *terms, .fd = fcntl(listening_fd, F_DUPFD_CLOEXEC, 0), .watcher = {accept_guest}};
    if (socket->fd < 0 || fcntl(socket->fd, F_SETFL, O_NONBLOCK) != 0 ||
        !core_watch(CONTROL_CORE, socket->fd, EPOLLIN, &socket->watcher)) {
        failure_set(why, -errno, "cannot listen on %s: %s", terms->path, strerror(errno));
        if (socket->fd >= 0)
            close(socket->fd);
        free(socket);
        return false;
    }
    list_append(&vhost_sockets, &socket->link);
    socket_count++;
    return true;
}

/* Freeing waits for this, because a batch of events may still name the socket. */
static bool reap(struct poller *poller, struct core *core)
{
    (void)core;
    list_remove(&poller->link);
    free(CONTAINER_OF(poller, struct vhost_socket, reaper));
    return false;
}

static void stop_listening(struct vhost_socket *socket)
{
    core_unwatch(CONTROL_CORE, socket->fd);
    close(socket->fd);
    socket->fd = -1;
    list_remove(&socket->link);
    socket_count--;
}

void vhost_socket_remove(struct vhost_socket *socket)
{
    LIST_EACH (guest, &guests, struct guest, link) {
        if (strcmp(guest->terms.path, socket->terms.path) == 0)
            guest_cancel(guest);
    }
    stop_listening(socket);
    socket->reaper.poll = reap;
    core_add_poller(CONTROL_CORE, &socket->reaper);
}

void vhost_sockets_destroy(void)
{
    LIST_EACH (socket, &vhost_sockets, struct vhost_socket, link) {
        stop_listening(socket);
        free(socket);
    }
}
