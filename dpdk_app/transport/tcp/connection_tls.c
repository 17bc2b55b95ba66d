/* TLS between a connection and its stream, for a host whose first byte asks for it. */
#include <errno.h>

#include "dpdk_app/runtime/log.h"
#include "dpdk_app/transport/tcp/connection.h"
#include "dpdk_app/nvme/refusals.h"

static ssize_t receive_sealed(void *connection, const struct iovec plan[2])
{
    struct stream *stream = ((struct connection *)connection)->stream;
    return stream->ops->receive(stream, plan);
}

static ssize_t send_sealed(void *connection, const struct iovec *pieces, unsigned count)
{
    struct stream *stream = ((struct connection *)connection)->stream;
    return stream->ops->send(stream, pieces, count);
}

static const struct key *find_key(void *connection, const struct psk_parties *parties)
{
    struct tls_peer *peer = &((struct connection *)connection)->tls_peer;
    const struct named_key *key = subsystem_find_psk(parties->subsystem_nqn, parties->host_nqn);
    *peer = (struct tls_peer){*parties, key ? key->serial : 0};
    return key ? &key->key : NULL;
}

static void note_refusal(const struct connection *connection, const struct failure *why)
{
    const struct psk_parties *named = &connection->tls_peer.parties;
    bool valid = nqn_valid(named->host_nqn) && nqn_valid(named->subsystem_nqn);
    const char *peer = connection->queue.peer;
    if (!valid)
        log_line("refused %s: its TLS handshake names no host and subsystem: %s", peer, why->text);
    else
        log_line("refused %s: the TLS handshake of host %s with %s failed: %s", peer,
                 named->host_nqn, named->subsystem_nqn,
                 connection->tls_peer.key_serial ? why->text : "it has no PSK there");
    refusals_add(REFUSED_PSK, 0, &connection->queue, named->host_nqn, named->subsystem_nqn);
}

static void continue_handshake(struct handshake_step *step)
{
    struct connection *connection = CONTAINER_OF(step, struct connection, handshake);
    struct failure why;
    enum tls_progress progress = tls_handshake(connection->tls, &why);
    if (progress == TLS_ESTABLISHED) {
        connection->state = CONNECTION_NEW;
        connection->queue.tls = &connection->tls_peer;
        connection_ready(connection, true, true, false);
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
    connection->handshake.run = continue_handshake;
    handshakes_enqueue(&connection->handshake, connection->queue.peer, "");
}
