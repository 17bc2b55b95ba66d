/* DH-HMAC-CHAP: its messages, and the sums that both ends work out. */
#pragma once

#include <openssl/types.h>
#include <stddef.h>

#include "common/key.h"
#include "common/nvme.h"

/* CDW10 of Authentication Send and Receive. CDW11 is the length. */
#define DHCHAP_CDW10 UINT32_C(0xe9010100)

/* A message's first two bytes: its type, then its number. */
enum dhchap_kind {
    DHCHAP_NEGOTIATE = 0x0000,
    DHCHAP_CHALLENGE = 0x0101,
    DHCHAP_REPLY = 0x0201,
    DHCHAP_SUCCESS1 = 0x0301,
    DHCHAP_SUCCESS2 = 0x0401,
    DHCHAP_FAILURE2 = 0xf000,
    DHCHAP_FAILURE1 = 0xf100,
};

enum dhchap_fault {
    DHCHAP_NO_FAULT,
    DHCHAP_FAILED,
    DHCHAP_PROTOCOL_UNUSABLE,
    DHCHAP_CONCATENATION_MISMATCH,
    DHCHAP_HASH_UNUSABLE,
    DHCHAP_GROUP_UNUSABLE,
    DHCHAP_BAD_PAYLOAD,
    DHCHAP_BAD_MESSAGE,
};

enum {
    DHCHAP_PROTOCOL = 1,
    DHCHAP_GROUP_NULL = 0,
    DHCHAP_GROUP_COUNT = 6,
    DHCHAP_MAX_PUBLIC_BYTES = 1024,
    DHCHAP_MAX_IDS = 30,
    DHCHAP_FIXED_BYTES = 16, /* of a Challenge, a Reply and a Success */
    DHCHAP_SHORT_BYTES = 8,  /* a Failure, and the start of a Negotiate */
};

struct NVME_PACKED dhchap_offer {
    uint8_t protocol, reserved, hash_count, group_count;
    uint8_t hashes[DHCHAP_MAX_IDS], groups[DHCHAP_MAX_IDS];
};

struct NVME_PACKED dhchap_message {
    uint16_t kind, reserved, transaction;
    union NVME_PACKED {
        struct NVME_PACKED {
            uint8_t concatenation, offer_count;
            struct dhchap_offer offers[16];
        } negotiate;
        struct NVME_PACKED {
            uint8_t code, fault;
        } failure;
        struct NVME_PACKED {
            uint8_t hash_bytes, reserved7;
            union NVME_PACKED {
                uint8_t hash;   /* in a Challenge */
                uint8_t mutual; /* in a Reply and a Success1 */
            };
            uint8_t group;
            uint16_t public_bytes;
            uint32_t sequence;
            /* A response, a challenge and a public value: those that it has, in that order. */
            uint8_t values[2 * MAX_HASH_BYTES + DHCHAP_MAX_PUBLIC_BYTES];
        };
    };
};
_Static_assert(offsetof(struct dhchap_message, values) == DHCHAP_FIXED_BYTES, "message layout");

/* One exchange. Zero it to begin. */
struct dhchap {
    const char *host_nqn, *subsystem_nqn;
    uint16_t transaction;
    enum key_hash hash;
    unsigned group;
    EVP_PKEY *own_pair;
    uint8_t session_key[MAX_HASH_BYTES];
};

struct dhchap_challenge {
    uint32_t sequence;
    uint8_t value[MAX_HASH_BYTES];
};

enum dhchap_prover { DHCHAP_HOST, DHCHAP_CONTROLLER };

const char *dhchap_group_name(unsigned group);
unsigned dhchap_public_bytes(unsigned group);

bool dhchap_make_challenge(struct dhchap_challenge *challenge);
/* These two do nothing in the null group. */
bool dhchap_make_public(struct dhchap *exchange, uint8_t *own_public);
bool dhchap_agree(struct dhchap *exchange, const uint8_t *peer_public);

bool dhchap_respond(const struct dhchap *exchange, enum dhchap_prover prover, const struct key *key,
                    const struct dhchap_challenge *challenge, uint8_t *response);
bool dhchap_verify(const struct dhchap *exchange, enum dhchap_prover prover, const struct key *key,
                   const struct dhchap_challenge *challenge, const uint8_t *response);

struct dhchap_message dhchap_failure(const struct dhchap *exchange, enum dhchap_kind kind,
                                     enum dhchap_fault fault);
/* Forgets its secrets. */
void dhchap_end(struct dhchap *exchange);
