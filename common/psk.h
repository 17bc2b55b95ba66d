/* How NVMe/TCP names a TLS key, and derives it from the one that was configured. */
#pragma once

#include "common/key.h"
#include "common/nvme.h"

struct psk_parties {
    char host_nqn[NVME_NQN_FIELD_BYTES], subsystem_nqn[NVME_NQN_FIELD_BYTES];
};

struct psk {
    enum key_hash hash;
    char identity[3 * NVME_NQN_FIELD_BYTES];
    uint8_t secret[MAX_HASH_BYTES];
};

/* Where an identity has its version, and the last digit of its hash. */
enum { PSK_VERSION_PLACE = 4, PSK_HASH_PLACE = 7 };

/* Version 1 of an identity ends in a digest of the key. Version 0 fails if the NQNs are long. */
bool psk_derive(struct psk *psk, const struct key *configured, const struct psk_parties *parties,
                unsigned version);
/* Only splits it: what psk_derive makes of these parties has to be the same identity. */
bool psk_parse_identity(const char *identity, struct psk_parties *parties);
