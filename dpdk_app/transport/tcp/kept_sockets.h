/*
 * systemd keeps a copy of each listening socket, and hands them to the next target. A host that
 * connects in between then waits in a backlog, and is served the moment that target is ready.
 */
#pragma once

#include "dpdk_app/transport/tcp/listener.h"

/* Before any listener opens: one that systemd has handed on. */
void kept_sockets_inherit(int fd);
/* The inherited one with that address, or -1. Any other that would be in its way is given up. */
int kept_socket_take(const union socket_address *address);
/* Gives up those that no listener has taken. */
void kept_sockets_drop_rest(void);

/* These two do nothing without systemd. */
void kept_socket_store(int fd);
void kept_socket_forget(int fd);
