/* Setting TLS up. Only a pre-shared key, with a key exchange, is ever accepted. */
#include <errno.h>
#include <openssl/err.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/tls_state.h"

/* Larger groups would let an unknown peer make each handshake slow. */
#define GROUPS "X25519:P-256:P-384:ffdhe3072"
enum { READ_AHEAD_BYTES = 64 * KIB };

static const struct suite {
    const char *name;
    uint8_t number[2];
} suites[] = {[HASH_SHA256] = {"TLS_AES_128_GCM_SHA256", {0x13, 0x01}},
              [HASH_SHA384] = {"TLS_AES_256_GCM_SHA384", {0x13, 0x02}}};

static SSL_SESSION *session_of(SSL *ssl, const struct psk *psk)
{
    SSL_SESSION *session = SSL_SESSION_new();
    if (session && SSL_SESSION_set1_master_key(session, psk->secret, hash_bytes(psk->hash)) &&
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, suites[psk->hash].number)) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *hash, const uint8_t **identity, size_t *identity_bytes,
                     SSL_SESSION **session)
{
    (void)hash;
    const struct tls *tls = SSL_get_app_data(ssl);
    *identity = (const uint8_t *)tls->psk.identity;
    *identity_bytes = strlen(tls->psk.identity);
    return (*session = session_of(ssl, &tls->psk)) != NULL;
}

static bool derive_named(struct psk *psk, const struct key *key, const struct psk_parties *parties,
                         const char *identity)
{
    enum psk_form form = identity[PSK_VERSION_PLACE] == '0' ? PSK_VERSION_0 : PSK_VERSION_1;
    for (; form <= PSK_VERSION_1_COMPAT; form++) {
        if (psk_derive(psk, key, parties, form) && strcmp(identity, psk->identity) == 0)
            return true;
    }
    return false;
}

/* Only a hello's first identity is tried, as each costs a derivation. */
static int accept_key(SSL *ssl, const uint8_t *identity, size_t identity_bytes,
                      SSL_SESSION **session)
{
    struct tls *tls = SSL_get_app_data(ssl);
    char text[sizeof(tls->psk.identity)] = "";
    memcpy(text, identity, MIN(identity_bytes, sizeof(text) - 1));
    struct psk_parties parties;
    const struct key *key =
        psk_parse_identity(text, &parties) ? tls->find_key(tls->carrier.stream, &parties) : NULL;
    return key && derive_named(&tls->psk, key, &parties, text) &&
           (*session = session_of(ssl, &tls->psk));
}

/* OpenSSL chooses the suite before it looks at the key, whose hash has to be the suite's. */
static int choose_suite(SSL *ssl, int *alert, void *argument)
{
    (void)argument;
    enum { LENGTHS_BYTES = 4, PLACE = LENGTHS_BYTES + PSK_HASH_PLACE };
    const uint8_t *identities;
    size_t bytes;
    *alert = SSL_AD_MISSING_EXTENSION;
    if (!SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_psk, &identities, &bytes) || bytes <= PLACE)
        return SSL_CLIENT_HELLO_ERROR;
    enum key_hash hash = identities[PLACE] == '0' + HASH_SHA384 ? HASH_SHA384 : HASH_SHA256;
    return SSL_set_ciphersuites(ssl, suites[hash].name);
}

static SSL_CTX *context;

static void make_context(void)
{
    context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set1_groups_list(context, GROUPS) || !SSL_CTX_set_num_tickets(context, 0)) {
        SSL_CTX_free(context);
        context = NULL;
        return;
    }
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_clear_mode(context, SSL_MODE_AUTO_RETRY);
    SSL_CTX_set_read_ahead(context, true);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD_BYTES);
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, accept_key);
    SSL_CTX_set_client_hello_cb(context, choose_suite, NULL);
}

static struct tls *create(struct tls_carrier carrier)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_context);
    if (!context)
        return NULL;
    /* Off the heap, the buffers cost nothing until they are used, or after they are freed. */
    struct tls *tls =
        mmap(NULL, sizeof(*tls), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (tls == MAP_FAILED)
        return NULL;
    tls->carrier = carrier;
    tls->unsent.bytes = tls->sealed;
    BIO *bio = (tls->ssl = SSL_new(context)) ? tls_make_bio(tls) : NULL;
    if (!bio) {
        tls_destroy(tls);
        return NULL;
    }
    SSL_set_bio(tls->ssl, bio, bio);
    SSL_set_app_data(tls->ssl, tls);
    return tls;
}

struct tls *tls_client(struct tls_carrier carrier, const struct key *key,
                       const struct psk_parties *parties)
{
    struct tls *tls = create(carrier);
    /* Every target knows version 0, which cannot hold the longest NQNs. */
    if (!tls ||
        !(psk_derive(&tls->psk, key, parties, PSK_VERSION_0) ||
          psk_derive(&tls->psk, key, parties, PSK_VERSION_1)) ||
        !SSL_set_ciphersuites(tls->ssl, suites[tls->psk.hash].name)) {
        tls_destroy(tls);
        return NULL;
    }
    SSL_set_verify(tls->ssl, SSL_VERIFY_PEER, NULL); /* no authority is trusted */
    SSL_set_connect_state(tls->ssl);
    return tls;
}

struct tls *tls_server(struct tls_carrier carrier, tls_find_key_fn *find_key)
{
    struct tls *tls = create(carrier);
    if (tls) {
        tls->find_key = find_key;
        tls->first_byte_unread = true;
        SSL_set_accept_state(tls->ssl);
    }
    return tls;
}

void tls_destroy(struct tls *tls)
{
    if (!tls)
        return;
    SSL_free(tls->ssl);
    explicit_bzero(&tls->psk, sizeof(tls->psk));
    (void)munmap(tls, sizeof(*tls));
}

enum tls_progress tls_handshake(struct tls *tls, struct failure *why)
{
    ERR_clear_error();
    tls->carrier_empty = false;
    int result = SSL_do_handshake(tls->ssl);
    bool waits = result != 1 && SSL_get_error(tls->ssl, result) == SSL_ERROR_WANT_READ;
    bool refused = !tls->error && !waits && !(result == 1 && SSL_session_reused(tls->ssl));
    bool flushed = tls_flush(tls);
    if (refused)
        failure_set(why, -EACCES, "%s",
                    ERR_reason_error_string(ERR_peek_error()) ?: "no key was agreed");
    else if (tls->error)
        failure_set(why, tls->error, "%s", strerror(-tls->error));
    ERR_clear_error();
    if (refused || tls->error)
        return TLS_FAILED;
    if (!flushed || waits)
        return flushed ? TLS_NEEDS_INPUT : TLS_NEEDS_ROOM;
    explicit_bzero(&tls->psk, sizeof(tls->psk));
    tls->has_input = true;
    return TLS_ESTABLISHED;
}
