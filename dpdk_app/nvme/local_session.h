/* The right to one controller whose data lies in a local client's region. Control core only. */
#pragma once

#include "dpdk_app/io/region.h"
#include "dpdk_app/nvme/controller.h"

struct local_session {
    struct subsystem *subsystem;
    struct tenant *tenant;
    struct region_view region;
    char peer[PEER_BYTES];
    struct controller *controller;
    /* Its controller has gone, and with it all I/O that names the region. */
    void (*vacated)(struct local_session *session);

    struct list token_link; /* while its token is unspent */
    uint8_t token[REGION_TOKEN_BYTES];
};

/* Puts a token in the region, with which a Connect can take the session. */
bool local_session_issue_token(struct local_session *session, struct failure *why);
/* The one whose unspent token this is, or NULL. */
struct local_session *local_session_by_token(const struct subsystem *subsystem,
                                             const uint8_t *token);
/* Spends any token. */
void local_session_occupy(struct local_session *session, struct controller *controller,
                          enum local_path path);
