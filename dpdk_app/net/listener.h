/* Listeners and streams on kernel sockets. Control core only. */
#pragma once

#include "dpdk_app/nvme/subsystem.h"

/* Finds or binds a listener. Port 0 is not allowed. */
const struct port *listener_open(const char *address, const char *service, struct failure *why);

/* Until this call, hosts wait in the listeners' backlogs. */
void listeners_start(void);
bool listeners_started(void);
void listeners_close(void);
