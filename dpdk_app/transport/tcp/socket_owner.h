#pragma once

#include "dpdk_app/transport/tcp/listener.h"

/* Whose socket the peer's end of a connection is, if the kernel has that too. Else NO_UID. */
uid_t socket_owner(const union socket_address *local, const union socket_address *peer);
