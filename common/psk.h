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

enum psk_form {
    PSK_VERSION_0,        /* fails if the NQNs are long */
    PSK_VERSION_1,        /* its identity ends in a digest of the key */
    PSK_VERSION_1_COMPAT, /* as older nvme-cli derives it, and newer with --compat */
};

bool psk_derive(struct psk *psk, const struct key *configured, const struct psk_parties *parties,
                enum psk_form form);
/* Only splits it: what psk_derive makes of these parties has to be the same identity. */
bool psk_parse_identity(const char *identity, struct psk_parties *parties);
