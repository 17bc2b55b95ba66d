/* Non-blocking use of a kernel TCP socket, the same at both ends. */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "common/extension.h"

/* Each returns the bytes moved, 0 if it would block, or a negative errno (ECONNRESET at EOF). */
ssize_t tcp_socket_receive(int fd, const struct iovec plan[2]);
ssize_t tcp_socket_received(ssize_t result); /* from what recvmsg returned */
ssize_t tcp_socket_send(int fd, const struct iovec *pieces, unsigned count, int flags);

/* No Nagle delay, a short unsent backlog, and probes that find a vanished peer. */
void tcp_socket_tune(int fd);

/*
 * Ends a connection whose peer has stopped answering, before a host would give up on its writes and
 * send them again elsewhere, whatever keep-alive timeout it chose.
 */
void tcp_socket_limit_silence(int fd);
/* Sets the socket priority and DSCP of a lane. */
void tcp_socket_mark(int fd, enum lane lane);
