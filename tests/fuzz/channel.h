/* A host's end of a simulated connection, plain or through our own TLS client. */
#pragma once

#include "common/tls.h"
#include "tests/fuzz/stage.h"

struct channel {
    struct wire *wire; /* NULL while closed */
    struct tls *tls;
    enum { CHANNEL_UNUSED, CHANNEL_PLAIN, CHANNEL_SECURING, CHANNEL_SECURE, CHANNEL_LOST } state;
    struct pdu_reader reader;
};

freight_send_fn channel_send;
/* Checks all that the target has sent. True if the target can now do more. */
bool channel_listen(struct channel *channel);
void channel_close(struct channel *channel, void (*end)(struct wire *wire));

/* For an unused channel. Unless `identity` is empty, the hello names that instead of the true one.
 */
void channel_secure(struct channel *channel, const struct key *key,
                    const struct psk_parties *parties, unsigned version, struct script identity);

enum tls_trick {
    TRICK_NEW_KEY,
    TRICK_NEW_KEYS, /* the target's too */
    TRICK_CLOSE,
    TRICK_TINY_RECORDS, /* one for each of the bytes */
    TRICK_FORGERY,      /* the bytes go underneath TLS */
    TRICK_COUNT,
};
/* For a secure channel. */
void channel_play_trick(struct channel *channel, enum tls_trick trick, struct script bytes);
