/* The TCP under a queue: the kernel's, or in `laneway perf --port` a stack on a DPDK port. */
#pragma once

#include <netdb.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/uio.h>

#include "common/extension.h"

/* Whether handles are descriptors, which other threads may use. */
extern const bool transport_is_kernel;

/* Returns a handle, or a negative errno. */
int transport_connect(const struct addrinfo *to, uint32_t timeout_ms);
void transport_close(int handle);

/* These three are as in common/tcp_socket.h. */
ssize_t transport_receive(int handle, const struct iovec plan[2]);
ssize_t transport_send(int handle, const struct iovec *pieces, unsigned count);
void transport_mark(int handle, enum lane lane);

/* As poll does, with handles for descriptors. It may return early. */
void transport_wait(struct pollfd *waits, unsigned count, uint64_t timeout_ns);
