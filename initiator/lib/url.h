#pragma once

#include <netdb.h>
#include <stdbool.h>

#include "common/failure.h"
#include "common/nvme.h"
#include "laneway.h"

enum path { PATH_AUTO, PATH_TCP, PATH_DIRECT };

/* Where to connect and as whom: a URL, with the options and defaults applied. */
struct address {
    char host[NI_MAXHOST];
    char service[NI_MAXSERV];
    char name[NVME_NQN_MAX_BYTES + 1];
    char host_nqn[NVME_NQN_MAX_BYTES + 1];
    uint32_t nsid; /* 0 if not given */
    enum laneway_lane lane;
    enum path path;
};

bool address_parse(struct address *address, const char *url, const struct laneway_options *options,
                   struct failure *why);
