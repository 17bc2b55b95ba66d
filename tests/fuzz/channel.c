#include "tests/fuzz/channel.h"

#include <errno.h>
#include <string.h>

#include "common/tls_state.h"

enum { MAX_TINY_RECORDS = 200 };

static ssize_t receive_sealed(void *stream, const struct iovec plan[2])
{
    struct wire *wire = stream;
    struct pdu_input input = wire_host_receive(wire);
    size_t arrived = (size_t)(input.end - input.next), taken = MIN(arrived, plan[1].iov_len);
    memcpy(plan[1].iov_base, input.next, taken);
    wire->to_host.start -= arrived - taken;
    return (ssize_t)taken;
}

ssize_t channel_send(void *stream, const struct iovec *pieces, unsigned count)
{
    struct channel *channel = stream;
    if (!pieces[0].iov_len)
        return 0;
    if (channel->state == CHANNEL_SECURE)
        return tls_send(channel->tls, pieces, count);
    if (channel->state ==
        CHANNEL_UNUSED) /* a hello of the script's own gets answers we cannot read */
        channel->state =
            *(uint8_t *)pieces[0].iov_base == TLS_FIRST_BYTE ? CHANNEL_LOST : CHANNEL_PLAIN;
    return wire_host_send(channel->wire, pieces, count);
}

static void open_records(struct channel *channel)
{
    static uint8_t opened[RECORD_BYTES + RECORD_BYTES / 2];
    ssize_t received;
    do {
        received = tls_receive(channel->tls, (struct iovec[]){{0}, {opened, sizeof(opened)}});
        if (received == -EBADMSG)
            finding("the target sent a TLS record that is not valid");
        check_pdus(&channel->reader, (struct pdu_input){opened, opened + MAX(received, 0)});
    } while (received >= 0 && tls_has_input(channel->tls));
    if (received < 0)
        channel->state = CHANNEL_LOST;
}

bool channel_listen(struct channel *channel)
{
    struct wire *wire = channel->wire;
    bool heard = wire->to_host.start < wire->to_host.arrived;
    if (channel->state == CHANNEL_SECURING) {
        struct failure why;
        enum tls_progress progress = tls_handshake(channel->tls, &why);
        if (progress >= TLS_ESTABLISHED)
            channel->state = progress == TLS_FAILED ? CHANNEL_LOST : CHANNEL_SECURE;
        return heard;
    }
    if (channel->state == CHANNEL_SECURE)
        open_records(channel);
    else if (channel->state == CHANNEL_LOST)
        (void)wire_host_receive(wire);
    else
        check_pdus(&channel->reader, wire_host_receive(wire));
    return heard && wire->news;
}

void channel_close(struct channel *channel, void (*end)(struct wire *wire))
{
    if (channel->wire)
        end(channel->wire);
    tls_destroy(channel->tls);
    *channel = (struct channel){0};
}

void channel_secure(struct channel *channel, const struct key *key,
                    const struct psk_parties *parties, unsigned version, struct script identity)
{
    struct tls *tls = channel->tls = tls_client(
        (struct tls_carrier){receive_sealed, wire_host_send, channel->wire}, key, parties);
    if (!tls || (version && !psk_derive(&tls->psk, key, parties, version)))
        finding("no TLS client can be made");
    if (script_bytes(identity))
        script_take(&identity, tls->psk.identity, sizeof(tls->psk.identity) - 1);
    channel->state = CHANNEL_SECURING;
    (void)channel_listen(channel);
}

void channel_play_trick(struct channel *channel, enum tls_trick trick, struct script bytes)
{
    SSL *ssl = channel->tls->ssl;
    if (trick == TRICK_FORGERY) {
        wire_host_send(channel->wire, &(struct iovec){(void *)bytes.next, script_bytes(bytes)}, 1);
    } else if (trick == TRICK_TINY_RECORDS) {
        for (size_t i = 0; i < MIN(script_bytes(bytes), MAX_TINY_RECORDS); i++)
            (void)tls_send(channel->tls, &(struct iovec){(void *)(bytes.next + i), 1}, 1);
    } else if (trick == TRICK_CLOSE) {
        (void)SSL_shutdown(ssl);
        channel->state = CHANNEL_LOST;
    } else if (SSL_key_update(ssl, trick == TRICK_NEW_KEYS)) {
        (void)SSL_do_handshake(ssl);
    }
    (void)tls_flush(channel->tls);
}
