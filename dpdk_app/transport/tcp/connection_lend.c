/*
 * Zero-copy sends. The kernel reads a long read's buffer until the host has acknowledged it, so the
 * buffer outlives its request. A connection lends one piece at first, and goes on only while the
 * kernel reports that it did not copy after all, as it must on loopback.
 */
#include <sys/mman.h>

#include "dpdk_app/runtime/mechanisms.h"
#include "dpdk_app/transport/tcp/connection.h"

static bool can_lend(const struct connection *connection, struct iovec piece)
{
    const struct lender *lender = &connection->lender;
    bool trusting = lender->verdict == LENDING_PAYS || !mechanism_is_on(MECHANISM_COPY_DETECTION);
    return piece.iov_len >= MIN_LENT_BYTES && !connection->tls && connection->stream->ops->lend &&
           (trusting || (lender->verdict == LENDING_UNTRIED && !lender->sent_count)) &&
           lender->sent_count - lender->returned_count < MAX_LENT_SENDS &&
           buffer_arena_holds(&connection->queue.io.lanes->dispatcher->arena, piece.iov_base);
}

void lender_offer(struct connection *connection, struct request *request, struct iovec piece)
{
    struct lender *lender = &connection->lender;
    /* Each lane may have one request that is lent in part, and so is sure to need a place. */
    if (lender->loan_count + LANE_COUNT >= MAX_LOANS || !can_lend(connection, piece))
        return;
    request->lent = true;
    lender->offers[lender->offer_count++] = piece.iov_base;
}

void lender_keep(struct connection *connection, struct request *request)
{
    struct lender *lender = &connection->lender;
    lender->loans[(lender->first_loan + lender->loan_count++) % MAX_LOANS] =
        (struct loan){request->lane_queue, request->lease, request->data.first};
    request->lease.pool = NULL;
}

static void end_first_loan(struct lender *lender)
{
    struct loan *loan = &lender->loans[lender->first_loan++ % MAX_LOANS];
    buffers_give_back(loan->queue, &loan->lease, &(struct io_data){loan->buffer});
    lender->loan_count--;
}

static void end_returned_loans(struct lender *lender)
{
    while (lender->loan_count) {
        const struct loan *loan = &lender->loans[lender->first_loan % MAX_LOANS];
        if (!loan->is_sent || (int32_t)(lender->returned_count - loan->sent_count) < 0)
            return;
        end_first_loan(lender);
    }
}

/* Headers lie in memory that the next turn uses again, so they go by calls of their own. */
ssize_t lender_write(void *argument, const struct iovec *pieces, unsigned count)
{
    struct connection *connection = argument;
    struct lender *lender = &connection->lender;
    struct stream *stream = connection->stream;
    ssize_t total_bytes = 0;
    for (unsigned first = 0, end, offer = 0; first < count; first = end) {
        const void *offered = offer < lender->offer_count ? lender->offers[offer] : NULL;
        bool is_offered = pieces[first].iov_base == offered;
        size_t bytes = pieces[first].iov_len;
        for (end = first + 1; !is_offered && end < count && pieces[end].iov_base != offered; end++)
            bytes += pieces[end].iov_len;
        offer += is_offered;
        bool lends = is_offered && can_lend(connection, pieces[first]);
        ssize_t sent = stream->ops->lend(stream, pieces + first, end - first, &lends, end < count);
        if (sent < 0)
            return sent;
        lender->sent_count += lends && sent;
        total_bytes += sent;
        if ((size_t)sent < bytes)
            break;
    }
    return total_bytes;
}

void lender_note_sent(struct connection *connection)
{
    struct lender *lender = &connection->lender;
    lender->offer_count = 0;
    for (unsigned i = lender->loan_count; i--;) {
        struct loan *loan = &lender->loans[(lender->first_loan + i) % MAX_LOANS];
        if (loan->is_sent)
            break;
        loan->is_sent = true;
        loan->sent_count = lender->sent_count;
    }
    end_returned_loans(lender);
}

void connection_note_returned(struct connection *connection, uint32_t first, uint32_t last,
                              bool copied)
{
    struct lender *lender = &connection->lender;
    if (!connection->queue.io.tenant)
        return;
    counter_add(
        &connection->queue.io.tenant->on_core[connection->queue.io.core->index].lent_sends[copied],
        last - first + 1);
    lender->verdict = copied ? LENDING_IS_COPIED : lender->verdict ?: LENDING_PAYS;
    /* After a retransmission they may come out of order. */
    for (uint32_t send = first; send != last + 1; send++)
        lender->is_returned[send % MAX_LENT_SENDS] = true;
    while (lender->is_returned[lender->returned_count % MAX_LENT_SENDS])
        lender->is_returned[lender->returned_count++ % MAX_LENT_SENDS] = false;
    end_returned_loans(lender);
}

/* The socket keeps the pages that it may yet send, and the next tenant's data gets new ones. */
static void abandon(const struct lender *lender, struct iovec buffer)
{
    if (lender->returned_count != lender->sent_count)
        (void)madvise(buffer.iov_base, buffer.iov_len, MADV_DONTNEED);
}

void lender_stop(struct connection *connection)
{
    struct lender *lender = &connection->lender;
    while (lender->loan_count) {
        abandon(lender, lender->loans[lender->first_loan % MAX_LOANS].buffer);
        end_first_loan(lender);
    }
    for (unsigned i = 0; i < connection->queue.io.pool.made_count; i++) {
        if (connection->requests[i].lent && connection->requests[i].lease.pool)
            abandon(lender, connection->requests[i].data.first);
    }
}
