#include "common/psk.h"

#include <openssl/kdf.h>
#include <string.h>

#include "common/hmac.h"

/*
 * HKDF-Extract with no salt, then TLS 1.3's HKDF-Expand-Label, over `secret` in place. The compat
 * form has the output's length the other way round, and leaves out the other two lengths.
 */
static bool expand(struct psk *psk, enum psk_form form, const char *label, const char *context)
{
    size_t bytes = hash_bytes(psk->hash), context_bytes = strlen(context);
    if (context_bytes > UINT8_MAX)
        return false;
    char info[2 * (UINT8_MAX + 1)];
    int info_bytes = form == PSK_VERSION_1_COMPAT
                         ? snprintf(info, sizeof(info), "%c%c%s%s", (int)bytes, 0, label, context)
                         : snprintf(info, sizeof(info), "%c%c%c%s%c%s", 0, (int)bytes,
                                    (int)strlen(label), label, (int)context_bytes, context);
    EVP_PKEY_CTX *kdf = EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, NULL);
    bool made = kdf && EVP_PKEY_derive_init(kdf) > 0 &&
                EVP_PKEY_CTX_set_hkdf_md(kdf, EVP_get_digestbyname(hash_name(psk->hash))) > 0 &&
                EVP_PKEY_CTX_set1_hkdf_key(kdf, psk->secret, (int)bytes) > 0 &&
                EVP_PKEY_CTX_add1_hkdf_info(kdf, (const uint8_t *)info, info_bytes) > 0 &&
                EVP_PKEY_derive(kdf, psk->secret, &bytes) > 0;
    EVP_PKEY_CTX_free(kdf);
    return made;
}

/* Adds the digest to the identity, and gives the context that goes with it. */
static bool add_digest(struct psk *psk, const struct psk_parties *parties, char *context)
{
    char text[sizeof(psk->identity)];
    uint8_t digest[MAX_HASH_BYTES];
    unsigned bytes = hash_bytes(psk->hash);
    int length = snprintf(text, sizeof(text), "%s %s " FABRICS_SEED, parties->host_nqn,
                          parties->subsystem_nqn);
    if (!hmac(psk->hash, psk->secret, bytes, text, length, digest))
        return false;
    char *encoded = stpcpy(strchr(psk->identity, '\0'), " ");
    EVP_EncodeBlock((uint8_t *)encoded, digest, (int)bytes);
    (void)sprintf(context, "%02u %s", psk->hash, encoded);
    return true;
}

bool psk_derive(struct psk *psk, const struct key *configured, const struct psk_parties *parties,
                enum psk_form form)
{
    unsigned version = form != PSK_VERSION_0;
    psk->hash = configured->secret_bytes == hash_bytes(HASH_SHA256) ? HASH_SHA256 : HASH_SHA384;
    memcpy(psk->secret, configured->secret, sizeof(psk->secret));
    (void)snprintf(psk->identity, sizeof(psk->identity), "NVMe%uR%02u %s %s", version, psk->hash,
                   parties->host_nqn, parties->subsystem_nqn);
    char context[2 * MAX_HASH_BYTES];
    return (!configured->transform || expand(psk, form, "tls13 HostNQN", parties->host_nqn)) &&
           (!version || add_digest(psk, parties, context)) &&
           expand(psk, form, "tls13 nvme-tls-psk", version ? context : psk->identity);
}

bool psk_parse_identity(const char *identity, struct psk_parties *parties)
{
    return sscanf(identity, "NVMe%*1[01]R0%*1[12] %255[^ ] %255[^ ]", parties->host_nqn,
                  parties->subsystem_nqn) == 2;
}
