/* An address that hosts connect to. Its transport makes it; the control core alone changes it. */
#pragma once

#include <jansson.h>
#include <netinet/in.h>
#include <stdbool.h>

#include "dpdk_app/runtime/owner.h"

enum { MAX_LISTENERS = 64 };

struct listener {
    unsigned index;
    int family;
    bool wildcard;
    char address[INET6_ADDRSTRLEN];
    uint16_t number;

    enum owner owner; /* the file's serves discovery, and every subsystem of the file */
    bool tls_only;
    bool trusts_names;
    json_t *tenants; /* an object whose keys name those that it serves, or NULL for all */
};

/* By index; NULL where there is none. */
extern struct listener *listeners[MAX_LISTENERS];
