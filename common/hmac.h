#pragma once

#include <openssl/evp.h>

#include "common/key.h"

/* NVMe ends the text that binds a key to an NQN with this. */
#define FABRICS_SEED "NVMe-over-Fabrics"

/* Fills hash_bytes(hash) of `digest`. */
static inline bool hmac(enum key_hash hash, const uint8_t *key, size_t key_bytes, const void *text,
                        size_t text_bytes, uint8_t *digest)
{
    return EVP_Q_mac(NULL, "HMAC", NULL, hash_name(hash), NULL, key, key_bytes, text, text_bytes,
                     digest, hash_bytes(hash), NULL) != NULL;
}
