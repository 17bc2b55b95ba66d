/* Streams on the target's own TCP, and the wire stage in front of it. Control core only. */
#pragma once

#include "ports/tcp/endpoint.h"

/* In the P4 program, the TCP stack behind port N is port N plus this. */
enum { STACK_PORT_OFFSET = 100 };

/* From now on the cores poll the port, and hosts may call its addresses. */
struct endpoint *port_streams_start(struct raw_port *port, unsigned number,
                                    const struct ip_settings *ip, uint16_t vlan,
                                    struct failure *why);
/* Once the data cores have stopped. */
void port_streams_end(struct endpoint *endpoint);
