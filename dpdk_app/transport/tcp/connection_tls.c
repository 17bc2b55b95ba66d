/*
 * TLS between a connection and its stream, for a host whose first byte asks for it. A hello need
 * not say which of the host's keys it uses, so one that fails is played again with the next.
 */
#include <errno.h>
#include <string.h>

#include "dpdk_app/nvme/access.h"
#include "dpdk_app/runtime/log.h"
#include "dpdk_app/transport/tcp/connection.h"

enum { TLS_ALERT = 0x15 };

static ssize_t receive_sealed(void *owner, const struct iovec plan[2])
{
    struct connection *connection = owner;
    struct stream *stream = connection->stream;
    struct securing *self = &connection->securing;
    if (self->answered && self->replayed_bytes == self->hello_bytes)
        return stream->ops->receive(stream, plan);
    /* What comes before our first answer passes through `hello`. */
    if (self->replayed_bytes == self->hello_bytes) {
        struct iovec rest = {connection->hello + self->hello_bytes,
                             sizeof(connection->hello) - self->hello_bytes};
        ssize_t received =
            rest.iov_len ? stream->ops->receive(stream, (struct iovec[]){{0}, rest}) : -EMSGSIZE;
        if (received <= 0)
            return received;
        self->hello_bytes += received;
    }
    const struct iovec *into = &plan[!plan[0].iov_len];
    size_t bytes = MIN(into->iov_len, self->hello_bytes - self->replayed_bytes);
    memcpy(into->iov_base, connection->hello + self->replayed_bytes, bytes);
    self->replayed_bytes += bytes;
    return (ssize_t)bytes;
}

static ssize_t send_sealed(void *connection, const struct iovec *pieces, unsigned count)
{
    struct stream *stream = ((struct connection *)connection)->stream;
    struct securing *self = &((struct connection *)connection)->securing;
    if (!self->answered && *(uint8_t *)pieces->iov_base == TLS_ALERT &&
        self->key_index + 1 < self->key_count) {
        self->retries = true;
        return (ssize_t)pieces->iov_len;
    }
    self->answered = true;
    return stream->ops->send(stream, pieces, count);
}

static const struct key *find_key(void *connection, const struct psk_parties *parties)
{
    struct securing *self = &((struct connection *)connection)->securing;
    struct host_keys choices[MAX_KEY_CHOICES];
    self->key_count =
        access_key_choices(parties->subsystem_nqn, parties->host_nqn, KEY_PSK, choices);
    const struct named_key *key =
        self->key_index < self->key_count ? choices[self->key_index].psk : NULL;
    self->peer = (struct tls_peer){*parties, key ? key->fingerprint : 0};
    return key ? &key->key : NULL;
}

static void note_refusal(const struct connection *connection, const struct failure *why)
{
    const struct psk_parties *named = &connection->securing.peer.parties;
    bool valid = nqn_valid(named->host_nqn) && nqn_valid(named->subsystem_nqn);
    const char *peer = connection->queue.peer;
    if (!valid)
        log_line("refused %s: its TLS handshake names no host and subsystem: %s", peer, why->text);
    else
        log_line("refused %s: the TLS handshake of host %s with %s failed: %s", peer,
                 named->host_nqn, named->subsystem_nqn,
                 connection->securing.peer.key_fingerprint ? why->text : "it has no PSK there");
    refusals_add(REFUSED_PSK, 0, &connection->queue, named->host_nqn, named->subsystem_nqn);
}

static void continue_handshake(struct handshake_step *step)
{
    struct connection *connection = CONTAINER_OF(step, struct connection, securing.step);
    struct securing *self = &connection->securing;
    struct failure why;
    enum tls_progress progress = tls_handshake(connection->tls, &why);
    if (progress == TLS_ESTABLISHED) {
        connection->state = CONNECTION_NEW;
        connection->queue.tls = &self->peer;
        connection_ready(connection, true, true, false);
    } else if (self->retries) {
        self->retries = false;
        self->replayed_bytes = 0;
        self->key_index++;
        tls_destroy(connection->tls);
        connection_begin_tls(connection);
    } else if (progress == TLS_FAILED || connection->peer_closed) {
        if (progress == TLS_FAILED && why.code == -EACCES)
            note_refusal(connection, &why);
        connection_close(connection, NULL);
    }
}

void connection_begin_tls(struct connection *connection)
{
    connection->tls =
        tls_server((struct tls_carrier){receive_sealed, send_sealed, connection}, find_key);
    if (!connection->tls) {
        connection_close(connection, "there is no memory for TLS");
        return;
    }
    connection->state = CONNECTION_SECURING;
    connection->readable = false;
    connection->securing.step.run = continue_handshake;
    handshakes_enqueue(&connection->securing.step, connection->queue.peer, "");
}
