/* The Unix sockets to which VMs' monitors connect, each for one volume and tenant. Control core. */
#pragma once

#include "dpdk_app/transport/vhost/guest.h"

struct vhost_socket {
    struct list link;
    struct vhost_terms terms;
    int fd;
    struct watcher watcher;
    struct poller reaper;
    struct failure refusal; /* of the latest caller, if that was refused */
};

extern struct list vhost_sockets;

struct vhost_socket *vhost_socket_at(const char *path);
/* It keeps a copy of `listening_fd`. */
bool vhost_socket_create(const struct vhost_terms *terms, int listening_fd, struct failure *why);
/* Its guest is disconnected. */
void vhost_socket_remove(struct vhost_socket *socket);
/* Once no core runs. */
void vhost_sockets_destroy(void);
/* The guest that is connected, or NULL. */
const struct guest *vhost_socket_guest(const struct vhost_socket *socket);
