/* Secrets, in the files that `nvme gen-dhchap-key` and `nvme gen-tls-key` write. */
#pragma once

#include <stdint.h>

#include "common/failure.h"

enum key_kind { KEY_NONE, KEY_DHCHAP, KEY_PSK };

/* NVMe numbers its hashes like this wherever it names one. */
enum key_hash { HASH_NONE, HASH_SHA256, HASH_SHA384, HASH_SHA512, HASH_COUNT };
enum { MAX_HASH_BYTES = 64 };

struct key {
    enum key_kind kind;
    enum key_hash transform; /* that binds the secret to an NQN before use */
    unsigned secret_bytes;
    uint8_t secret[MAX_HASH_BYTES];
};

static inline unsigned hash_bytes(enum key_hash hash)
{
    return 16 + 16 * hash;
}

static inline const char *hash_name(enum key_hash hash)
{
    return (const char *[]){"none", "sha256", "sha384", "sha512"}[hash];
}

/* With `guarded`, no other user may have access to the file. A failure never quotes a secret. */
bool key_read(struct key *key, const char *path, bool guarded, struct failure *why);
/* `use` names the setting that it was given for. */
bool key_check_kind(const struct key *key, enum key_kind kind, const char *use,
                    struct failure *why);
/* False for text that is itself a key, and so must not be repeated in a message. */
bool key_check_not_inline(const char *text, struct failure *why);
