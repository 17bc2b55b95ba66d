/* Listeners: on a DPDK port if it has the address, or else on a kernel socket. Control core only.
 */
#pragma once

#include "dpdk_app/nvme/controller.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct stream;

/* Finds or binds a listener. Port 0 is not allowed. */
struct listener *listener_open(const char *address, const char *service, struct failure *why);
/* No subsystem may have it. Its remaining connections end. */
void listener_close(struct listener *listener);
bool listener_parse(const char *address, const char *service, union socket_address *parsed,
                    struct failure *why);
/* The one for exactly that address and port, or NULL. */
struct listener *listener_find(const union socket_address *address);
/* As connection_open, for a stream between those addresses. */
struct connection *listener_admit(struct stream *stream, const struct listener *listener,
                                  const union socket_address *local_address,
                                  const union socket_address *peer_address);

/* From now on, a new listener takes no address from the kernel, and accepts nobody. */
void listeners_only_pretend(void);
/* Until this call, hosts wait in the listeners' backlogs. */
void listeners_start(void);
bool listeners_started(void);
/* For good. The connections that they have accepted stay. */
void listeners_stop_accepting(void);
