/*
 * The target's raw ports, numbered from 1. Frames that arrive pass an instance of the P4 program
 * that the ports have to themselves, and leave on the port that it names. One port may instead
 * lead to an outside PDU engine. All of this header is for the control core.
 */
#pragma once

#include "dpdk_app/net/raw_port.h"

enum { MAX_RAW_PORTS = 16 };

/* Returns its number, or 0. */
unsigned ports_add(const char *name, const char *device, struct failure *why);
const struct raw_port *ports_by_number(unsigned number);

bool ports_use_for_engine(const char *name, uint64_t timeout_ns, struct failure *why);
/* NULL if there is none. */
const struct raw_port *ports_engine_port(void);

/* Once the port core has stopped. */
void ports_close(void);
