/* Keys by name, each as its file held it when it was added. Control core only. */
#pragma once

#include "common/key.h"
#include "common/list.h"
#include "dpdk_app/runtime/name_index.h"

struct named_key {
    struct list link;
    struct indexed_name indexed;
    unsigned use_count;   /* as control/ last counted it */
    uint64_t fingerprint; /* never 0; the same for the same secret */
    char *name, *path;
    struct key key;
};

extern struct list keyring;

bool keyring_check_new(const char *name, const char *path, struct failure *why);
/* Takes a copy of `secret`, which was read from that path. */
bool keyring_add(const char *name, const char *path, const struct key *secret, struct failure *why);
struct named_key *keyring_find(const char *name, struct failure *why);
/* No host may have it. */
void keyring_remove(struct named_key *key);
void keyring_destroy(void);
