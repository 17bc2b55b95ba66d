/* TLS 1.3 with a pre-shared key, over any non-blocking byte stream. */
#pragma once

#include "common/freight.h"
#include "common/psk.h"

/* What a handshake starts with. No PDU has this type. */
enum { TLS_FIRST_BYTE = 0x16 };

/* The stream underneath. Both functions are as in common/tcp_socket.h. */
struct tls_carrier {
    ssize_t (*receive)(void *stream, const struct iovec plan[2]);
    freight_send_fn *send;
    void *stream;
};

/* The configured key of the parties that a client names, or NULL. */
typedef const struct key *tls_find_key_fn(void *stream, const struct psk_parties *parties);

struct tls;

/* Both are NULL without memory. A server's carrier has given up TLS_FIRST_BYTE already. */
struct tls *tls_client(struct tls_carrier carrier, const struct key *key,
                       const struct psk_parties *parties);
struct tls *tls_server(struct tls_carrier carrier, tls_find_key_fn *find_key);
void tls_destroy(struct tls *tls);

enum tls_progress { TLS_NEEDS_INPUT, TLS_NEEDS_ROOM, TLS_ESTABLISHED, TLS_FAILED };
/* A failure is -EACCES if TLS refused, or else the carrier's. */
enum tls_progress tls_handshake(struct tls *tls, struct failure *why);

/* As the carrier's. Bytes that a send did not take must come first in the next one. */
ssize_t tls_receive(struct tls *tls, const struct iovec plan[2]);
ssize_t tls_send(struct tls *tls, const struct iovec *pieces, unsigned count);
/* Whether a receive may find more, although the carrier will not announce it. */
bool tls_has_input(const struct tls *tls);
