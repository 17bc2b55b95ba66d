/* Moving bytes through TLS, with a bound on the work in each call. */
#include <errno.h>
#include <openssl/err.h>
#include <pthread.h>
#include <string.h>

#include "common/tls_state.h"

/* A peer may send tiny records, each of which costs about what this much data does. */
enum { RECORD_COST_BYTES = KIB, MIN_RECORDS_PER_RECEIVE = 8 };

static int bio_read(BIO *bio, char *into, int capacity)
{
    struct tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    if (tls->first_byte_unread) {
        tls->first_byte_unread = false;
        *into = TLS_FIRST_BYTE;
        return 1;
    }
    ssize_t received = 0;
    if (!tls->carrier_empty)
        received =
            tls->carrier.receive(tls->carrier.stream, (struct iovec[]){{0}, {into, capacity}});
    tls->carrier_empty = received < capacity;
    if (received < 0)
        tls->error = (int)received;
    else if (!received)
        BIO_set_retry_read(bio);
    return received > 0 ? (int)received : -1;
}

static int bio_write(BIO *bio, const char *bytes, int count)
{
    struct tls *tls = BIO_get_data(bio);
    if ((size_t)count > sizeof(tls->sealed) - tls->unsent.end)
        return -1;
    memcpy(tls->sealed + tls->unsent.end, bytes, count);
    tls->unsent.end += count;
    return count;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *method;

static void make_method(void)
{
    if ((method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "carrier"))) {
        BIO_meth_set_read(method, bio_read);
        BIO_meth_set_write(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
}

BIO *tls_make_bio(struct tls *tls)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_method);
    BIO *bio = method ? BIO_new(method) : NULL;
    if (bio)
        BIO_set_data(bio, tls);
    return bio;
}

static void note_failure(struct tls *tls, int error)
{
    tls->error = tls->error ?: error;
    ERR_clear_error();
}

bool tls_flush(struct tls *tls)
{
    if (freight_remains(&tls->unsent)) {
        ssize_t sent =
            freight_send_remainder(&tls->unsent, SIZE_MAX, tls->carrier.send, tls->carrier.stream);
        if (sent < 0)
            note_failure(tls, (int)sent);
    }
    return !freight_remains(&tls->unsent);
}

/* Reads from one record. */
static size_t open_record(struct tls *tls, uint8_t *into, size_t capacity)
{
    size_t bytes = 0;
    if (SSL_read_ex(tls->ssl, into, capacity, &bytes))
        return bytes;
    if (SSL_want_read(tls->ssl) && !tls->error) /* also after a record that held no data */
        tls->has_input = !tls->carrier_empty || !BIO_should_read(SSL_get_rbio(tls->ssl)) ||
                         SSL_in_init(tls->ssl);
    else
        note_failure(tls, SSL_get_shutdown(tls->ssl) ? -ECONNRESET : -EBADMSG);
    return 0;
}

ssize_t tls_receive(struct tls *tls, const struct iovec plan[2])
{
    size_t records_left =
        MIN_RECORDS_PER_RECEIVE + (plan[0].iov_len + plan[1].iov_len) / RECORD_COST_BYTES;
    size_t total = 0;
    tls->carrier_empty = false;
    tls->has_input = true;
    for (const struct iovec *piece = plan; piece < plan + 2; piece++) {
        size_t done = 0;
        for (; done < piece->iov_len && records_left && tls->has_input && !tls->error;
             records_left--)
            done += open_record(tls, (uint8_t *)piece->iov_base + done, piece->iov_len - done);
        total += done;
    }
    return total ? (ssize_t)total : tls->error;
}

bool tls_has_input(const struct tls *tls)
{
    return tls->has_input;
}

struct source {
    const struct iovec *piece, *end;
    size_t offset;
};

/* Advances by up to `limit_bytes` within one piece. */
static struct iovec take(struct source *source, size_t limit_bytes)
{
    struct iovec part = {(uint8_t *)source->piece->iov_base + source->offset,
                         MIN(source->piece->iov_len - source->offset, limit_bytes)};
    source->offset += part.iov_len;
    if (source->offset == source->piece->iov_len)
        *source = (struct source){source->piece + 1, source->end};
    return part;
}

/* Returns the bytes that it took. */
static size_t seal_record(struct tls *tls, struct source *source)
{
    struct iovec record = take(source, RECORD_BYTES);
    if (record.iov_len < RECORD_BYTES && source->piece < source->end) {
        record.iov_base = memcpy(tls->gathered, record.iov_base, record.iov_len);
        while (record.iov_len < RECORD_BYTES && source->piece < source->end) {
            struct iovec part = take(source, RECORD_BYTES - record.iov_len);
            memcpy(tls->gathered + record.iov_len, part.iov_base, part.iov_len);
            record.iov_len += part.iov_len;
        }
    }
    if (SSL_write(tls->ssl, record.iov_base, (int)record.iov_len) <= 0)
        note_failure(tls, -EBADMSG);
    return record.iov_len;
}

ssize_t tls_send(struct tls *tls, const struct iovec *pieces, unsigned count)
{
    if (!tls_flush(tls))
        return tls->error;
    struct source source = {pieces, pieces + count};
    size_t taken = tls->byte_withheld ? take(&source, 1).iov_len : 0;
    tls->byte_withheld = false;
    while (source.piece < source.end && !tls->error && !tls->byte_withheld) {
        for (unsigned i = 0; i < RECORDS_PER_SEND && source.piece < source.end; i++)
            taken += seal_record(tls, &source);
        tls->byte_withheld = !tls_flush(tls);
    }
    return tls->error ?: (ssize_t)(taken - tls->byte_withheld);
}
