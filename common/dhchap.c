#include "common/dhchap.h"

#include <openssl/core_names.h>
#include <openssl/dh.h>
#include <openssl/err.h>
#include <openssl/rand.h>
#include <string.h>

#include "common/hmac.h"

static const struct {
    const char *name;
    unsigned bits;
} groups[DHCHAP_GROUP_COUNT] = {{"null", 0},         {"ffdhe2048", 2048}, {"ffdhe3072", 3072},
                                {"ffdhe4096", 4096}, {"ffdhe6144", 6144}, {"ffdhe8192", 8192}};

const char *dhchap_group_name(unsigned group)
{
    return groups[group].name;
}

unsigned dhchap_public_bytes(unsigned group)
{
    return groups[group].bits / 8;
}

bool dhchap_make_challenge(struct dhchap_challenge *challenge)
{
    bool made = RAND_bytes((uint8_t *)challenge, sizeof(*challenge)) == 1;
    challenge->sequence = challenge->sequence ?: 1; /* 0 means that there is none */
    return made;
}

bool dhchap_make_public(struct dhchap *exchange, uint8_t *own_public)
{
    if (exchange->group == DHCHAP_GROUP_NULL)
        return true;
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "DH", NULL);
    BIGNUM *value = NULL;
    bool made = context && EVP_PKEY_keygen_init(context) > 0 &&
                EVP_PKEY_CTX_set_group_name(context, groups[exchange->group].name) > 0 &&
                EVP_PKEY_generate(context, &exchange->own_pair) > 0 &&
                EVP_PKEY_get_bn_param(exchange->own_pair, OSSL_PKEY_PARAM_PUB_KEY, &value) &&
                BN_bn2binpad(value, own_public, (int)dhchap_public_bytes(exchange->group)) > 0;
    BN_free(value);
    EVP_PKEY_CTX_free(context);
    return made;
}

bool dhchap_agree(struct dhchap *exchange, const uint8_t *peer_public)
{
    if (exchange->group == DHCHAP_GROUP_NULL)
        return true;
    uint8_t secret[DHCHAP_MAX_PUBLIC_BYTES];
    size_t bytes = dhchap_public_bytes(exchange->group);
    EVP_PKEY *peer = EVP_PKEY_new();
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, exchange->own_pair, NULL);
    /* Setting the value checks its range. With a safe prime, the full check adds only time. */
    bool agreed = peer && context && EVP_PKEY_copy_parameters(peer, exchange->own_pair) > 0 &&
                  EVP_PKEY_set1_encoded_public_key(peer, peer_public, bytes) > 0 &&
                  EVP_PKEY_derive_init(context) > 0 && EVP_PKEY_CTX_set_dh_pad(context, 1) > 0 &&
                  EVP_PKEY_derive_set_peer_ex(context, peer, false) > 0 &&
                  EVP_PKEY_derive(context, secret, &bytes) > 0 &&
                  EVP_Q_digest(NULL, hash_name(exchange->hash), NULL, secret, bytes,
                               exchange->session_key, NULL);
    explicit_bzero(secret, sizeof(secret));
    EVP_PKEY_CTX_free(context);
    EVP_PKEY_free(peer);
    ERR_clear_error();
    return agreed;
}

static bool bind_key(struct key *key, const char *nqn)
{
    if (!key->transform)
        return true;
    char text[NVME_NQN_FIELD_BYTES + sizeof(FABRICS_SEED)];
    int length = snprintf(text, sizeof(text), "%s" FABRICS_SEED, nqn);
    unsigned given_bytes = key->secret_bytes;
    key->secret_bytes = hash_bytes(key->transform);
    return hmac(key->transform, key->secret, given_bytes, text, length, key->secret);
}

bool dhchap_respond(const struct dhchap *exchange, enum dhchap_prover prover, const struct key *key,
                    const struct dhchap_challenge *challenge, uint8_t *response)
{
    bool by_host = prover == DHCHAP_HOST;
    const char *own_nqn = by_host ? exchange->host_nqn : exchange->subsystem_nqn;
    const char *other_nqn = by_host ? exchange->subsystem_nqn : exchange->host_nqn;
    unsigned bytes = hash_bytes(exchange->hash);
    char text[MAX_HASH_BYTES + 3 * NVME_NQN_FIELD_BYTES];
    char *end = mempcpy(text, challenge->value, bytes);
    if (exchange->group != DHCHAP_GROUP_NULL && !hmac(exchange->hash, exchange->session_key, bytes,
                                                      challenge->value, bytes, (uint8_t *)text))
        return false;
    end = mempcpy(end, &challenge->sequence, sizeof(challenge->sequence));
    end = mempcpy(end, &exchange->transaction, sizeof(exchange->transaction));
    *end++ = 0; /* no secure channel follows from this exchange */
    end = stpcpy(stpcpy(end, by_host ? "HostHost" : "Controller"), own_nqn) + 1;
    end = stpcpy(end, other_nqn);

    struct key bound = *key;
    bool made = bind_key(&bound, own_nqn) &&
                hmac(exchange->hash, bound.secret, bound.secret_bytes, text, end - text, response);
    explicit_bzero(&bound, sizeof(bound));
    return made;
}

bool dhchap_verify(const struct dhchap *exchange, enum dhchap_prover prover, const struct key *key,
                   const struct dhchap_challenge *challenge, const uint8_t *response)
{
    uint8_t expected[MAX_HASH_BYTES];
    return dhchap_respond(exchange, prover, key, challenge, expected) &&
           CRYPTO_memcmp(expected, response, hash_bytes(exchange->hash)) == 0;
}

struct dhchap_message dhchap_failure(const struct dhchap *exchange, enum dhchap_kind kind,
                                     enum dhchap_fault fault)
{
    return (struct dhchap_message){kind, .transaction = exchange->transaction,
                                   .failure = {DHCHAP_FAILED, fault}};
}

void dhchap_end(struct dhchap *exchange)
{
    EVP_PKEY_free(exchange->own_pair);
    exchange->own_pair = NULL;
    explicit_bzero(exchange->session_key, sizeof(exchange->session_key));
}
