#pragma once

#include <limits.h>
#include <netdb.h>
#include <stdbool.h>

#include "common/key.h"
#include "common/region.h"
#include "laneway.h"

/* Below these is enum local_path. */
enum path { PATH_TCP = LOCAL_PATH_COUNT, PATH_AUTO };

static inline const char *path_name(unsigned path)
{
    return path < PATH_TCP ? local_path_name(path) : path == PATH_TCP ? "tcp" : "auto";
}

enum key_use { USE_DHCHAP, USE_CONTROLLER, USE_PSK, KEY_USE_COUNT };

/* One that was not given is of no kind. */
struct credentials {
    struct key dhchap, controller, psk;
};

enum { MAX_PLACES = 32, MAX_HOST_BYTES = 256 };

struct place {
    char host[MAX_HOST_BYTES], service[8];
};

/* All the addresses at which a volume is known to be served. */
struct places {
    unsigned count;
    struct place at[MAX_PLACES];
};

/* Does nothing if it is there already, and is false if there is no room. */
bool places_add(struct places *places, const struct place *place);

/* Where to connect and as whom: a URL, with the options and defaults applied. */
struct address {
    struct place place; /* the one that is being tried */
    struct places places;
    char name[NVME_NQN_MAX_BYTES + 1];
    char host_nqn[NVME_NQN_MAX_BYTES + 1];
    uint32_t nsid;      /* 0 if not given */
    uint32_t timeout_s; /* likewise */
    bool no_reconnect;
    enum laneway_lane lane;
    enum path path;
    char key_files[KEY_USE_COUNT][PATH_MAX]; /* absolute, or empty */
};

bool address_parse(struct address *address, const char *url, const struct laneway_options *options,
                   struct failure *why);
bool address_read_keys(const struct address *address, struct credentials *keys,
                       struct failure *why);
