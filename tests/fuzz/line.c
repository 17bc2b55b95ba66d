#include "tests/fuzz/line.h"

#include <errno.h>
#include <string.h>

#include "initiator/lib/transport.h"

enum { HANDLE = 3 };

const bool transport_is_kernel = false;
struct line line;
static uint8_t incoming[FREIGHT_MAX_BYTES];

static ssize_t put_incoming(void *unused, const struct iovec *pieces, unsigned count)
{
    (void)unused;
    line.start = line.end = 0;
    for (unsigned i = 0; i < count; i++) {
        size_t bytes = MIN(pieces[i].iov_len, sizeof(incoming) - line.end);
        memcpy(incoming + line.end, pieces[i].iov_base, bytes);
        line.end += bytes;
    }
    return (ssize_t)line.end;
}

void line_say(struct step step)
{
    line.read_limit_bytes = step.argument ?: SIZE_MAX;
    if (step.action % INITIATOR_ACTION_COUNT == TARGET_PDU)
        script_send_pdu(step.body, line.format, put_incoming, NULL);
    else
        put_incoming(NULL, &(struct iovec){(void *)step.body.next, script_bytes(step.body)}, 1);
}

int transport_connect(const struct addrinfo *to, uint32_t timeout_ms)
{
    (void)to;
    (void)timeout_ms;
    line = (struct line){line.script, line.format, .send_limit_bytes = SIZE_MAX};
    return HANDLE;
}

void transport_close(int handle)
{
    (void)handle;
    line.closed = true;
}

ssize_t transport_receive(int handle, const struct iovec plan[2])
{
    (void)handle;
    if (line.closed)
        return -ECONNRESET;
    size_t first = line.start, end = first + MIN(line.end - first, line.read_limit_bytes);
    for (unsigned i = 0; i < 2; i++) {
        size_t bytes = MIN(plan[i].iov_len, end - line.start);
        if (bytes)
            memcpy(plan[i].iov_base, incoming + line.start, bytes);
        line.start += bytes;
    }
    return (ssize_t)(line.start - first);
}

/* The copy has ASan look at every byte. */
ssize_t transport_send(int handle, const struct iovec *pieces, unsigned count)
{
    (void)handle;
    static uint8_t copy[FREIGHT_MAX_BYTES];
    size_t taken = 0;
    for (unsigned i = 0; i < count; i++) {
        size_t bytes = MIN(pieces[i].iov_len, line.send_limit_bytes - taken);
        memcpy(copy + taken, pieces[i].iov_base, bytes);
        taken += bytes;
    }
    check_pdus(&line.sent, (struct pdu_input){copy, copy + taken});
    return (ssize_t)taken;
}

/* Only until the I/O queue is open. */
void transport_wait(struct pollfd *waits, unsigned count, uint64_t timeout_ns)
{
    (void)waits;
    (void)count;
    (void)timeout_ns;
    struct step step;
    if (line.start < line.end)
        return;
    if (script_next(&line.script, &step))
        line_say(step);
    else
        line.closed = true;
}
