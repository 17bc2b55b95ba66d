/*
 * The target's raw ports, numbered from 1. Their frames pass instances of the P4 program that the
 * ports have to themselves. A port with addresses ends TCP. Any other forwards to the port that the
 * program names, or leads to an outside PDU engine. All of this header is for the control core.
 */
#pragma once

#include "ports/tcp/endpoint.h"

enum { MAX_RAW_PORTS = 16 };

/* Returns its number, or 0. */
unsigned ports_add(struct port_request request, const struct ip_settings *ip, uint16_t vlan,
                   struct failure *why);
const struct raw_port *ports_by_number(unsigned number);
/* NULL for a port without addresses. */
const struct endpoint *ports_endpoint(unsigned number);
bool ports_have_address(const char *address);

bool ports_use_for_engine(const char *name, uint64_t timeout_ns, struct failure *why);
/* NULL if there is none. */
const struct raw_port *ports_engine_port(void);

/* Once the data cores have stopped. */
void ports_close(void);
