/* Within tls*.c. */
#pragma once

#include <openssl/ssl.h>

#include "common/tls.h"

enum {
    RECORD_BYTES = SSL3_RT_MAX_PLAIN_LENGTH,
    SEALED_RECORD_BYTES = RECORD_BYTES + KIB,
    RECORDS_PER_SEND = 8,
};

struct tls {
    SSL *ssl;
    struct tls_carrier carrier;
    int error; /* the carrier's */
    bool first_byte_unread, carrier_empty, has_input;

    tls_find_key_fn *find_key;
    struct psk psk; /* until the handshake is over */

    /*
     * Records cannot be taken back. While some wait here, a send does not admit to its last byte,
     * so its caller waits for room and comes again as it would for a socket.
     */
    bool byte_withheld;
    struct freight_remainder unsent;
    uint8_t gathered[RECORD_BYTES];
    uint8_t sealed[RECORDS_PER_SEND * SEALED_RECORD_BYTES];
};

/* OpenSSL's view of the carrier. */
BIO *tls_make_bio(struct tls *tls);
/* True once nothing is unsent. */
bool tls_flush(struct tls *tls);
