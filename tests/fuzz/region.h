/* A local client's end of a region. */
#pragma once

#include "dpdk_app/transport/shm/grant.h"

enum { REGION_BYTES = 256 * KIB };

struct client_region {
    struct region_header *header; /* NULL while closed */
    int granted[GRANT_DESCRIPTORS];
    int socket_fd;
};

/* Makes what the agent would hand to the target. */
void client_region_open(struct client_region *region);
/* Also hands it over, for the simulated subsystem. */
void client_region_grant(struct client_region *region, struct tenant *tenant, unsigned paths,
                         bool for_vm);
void client_region_close(struct client_region *region);
