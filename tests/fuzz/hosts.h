/* Hosts that say what a script tells them to, on simulated connections to the target. */
#pragma once

#include "tests/fuzz/stage.h"

/* A step's argument is a connection's number, which opens it if need be, and perhaps this. */
enum { HOST_CONNECTIONS = 4, ARGUMENT_MORE_FOLLOWS = 0x80 };

enum host_action {
    HOST_RAW,     /* the body, as it is */
    HOST_PDU,     /* see script_send_pdu */
    HOST_CONNECT, /* the body is a struct connect_params */
    /* On a new connection: a struct hello_params, and an identity. Later: a trick, and its bytes.
     */
    HOST_TLS,
    HOST_HANG_UP,
    HOST_RESET,
    HOST_DEAFEN, /* stops reading, or starts again */
    HOST_WAIT,
    HOST_EVENT, /* the namespace changes */
    HOST_ACTION_COUNT,
};

/* Makes the hosts known to a new target. */
void hosts_admit(void);
void hosts_play(struct step step);
/* No host has a controller that its keys should have denied it. Only while no RPC changes them. */
void hosts_check_keys(void);
void hosts_leave(void);
