/* Simulated TCP: bytes arrive in any cuts, sends fall short, and readiness is told only once. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "initiator/tools/pattern.h"
#include "tests/sim/world.h"

static struct list wires = {&wires, &wires};

static struct wire *wire_of(const struct stream *stream)
{
    return CONTAINER_OF(stream, struct wire, stream);
}

static size_t pipe_put(struct pipe *pipe, const struct iovec *pieces, unsigned count,
                       size_t capacity, bool preemptible)
{
    memmove(pipe->bytes, pipe->bytes + pipe->start, pipe->end - pipe->start);
    pipe->arrived -= pipe->start;
    pipe->end -= pipe->start;
    pipe->start = 0;
    size_t before = pipe->end;
    for (unsigned i = 0; i < count; i++) {
        size_t bytes = MIN(pieces[i].iov_len, capacity - pipe->end);
        size_t first = random_below(bytes + 1);
        memcpy(pipe->bytes + pipe->end, pieces[i].iov_base, first);
        if (preemptible)
            world_preempt();
        memcpy(pipe->bytes + pipe->end + first, (uint8_t *)pieces[i].iov_base + first,
               bytes - first);
        pipe->end += bytes;
    }
    return pipe->end - before;
}

static ssize_t target_receive(struct stream *stream, const struct iovec plan[2])
{
    struct wire *wire = wire_of(stream);
    struct pipe *pipe = &wire->to_target;
    if (wire->host_closed && pipe->start == pipe->end)
        return -ECONNRESET;
    size_t before = pipe->start;
    for (unsigned i = 0; i < 2; i++) {
        size_t bytes = MIN(plan[i].iov_len, pipe->arrived - pipe->start);
        if (bytes)
            memcpy(plan[i].iov_base, pipe->bytes + pipe->start, bytes);
        pipe->start += bytes;
    }
    world.short_reads += pipe->start == pipe->arrived && pipe->arrived < pipe->end;
    return (ssize_t)(pipe->start - before);
}

static bool is_one_io_response(const struct iovec *pieces, unsigned count)
{
    const struct pdu_response *pdu = pieces[0].iov_base;
    return count == 1 && pieces[0].iov_len == sizeof(*pdu) && pdu->common.type == PDU_RESPONSE &&
           pdu->completion.cid;
}

static ssize_t target_send(void *stream, const struct iovec *pieces, unsigned count)
{
    struct wire *wire = wire_of(stream);
    if (wire->was_reset)
        return -ECONNRESET;
    if (wire->host_closed && !random_below(4))
        return -EPIPE;
    if (sabotage == SABOTAGE_ECHO && is_one_io_response(pieces, count))
        pipe_put(&wire->to_host, pieces, count, wire->window_bytes, false);
    size_t sent = pipe_put(&wire->to_host, pieces, count, wire->window_bytes, true);
    world.trace = scramble(world.trace + world.now_ns) + sent;
    wire->was_full |= wire->to_host.end == wire->window_bytes;
    return (ssize_t)sent;
}

static bool attach(struct stream *stream, struct core *core)
{
    wire_of(stream)->core = core;
    wire_of(stream)->news = true;
    return true;
}

static void detach(struct stream *stream, struct core *core)
{
    if (wire_of(stream)->core != core)
        violation("a connection was detached by a core that did not have it");
    wire_of(stream)->core = NULL;
}

static void mark(struct stream *stream, enum lane lane)
{
    (void)stream;
    (void)lane;
}

static bool hung_up(const struct stream *stream)
{
    bool closed = wire_of(stream)->host_closed && sabotage != SABOTAGE_BLIND;
    world.fenced_probes += closed;
    return closed;
}

static bool is_queued(const struct stream *stream)
{
    return wire_of(stream)->to_host.arrived < wire_of(stream)->to_host.end;
}

static void end_output(struct stream *stream)
{
    wire_of(stream)->target_closed = true;
}

static void destroy(struct stream *stream)
{
    wire_of(stream)->target_closed = wire_of(stream)->target_gone = true;
}

struct wire *wire_open(void)
{
    static const struct stream_ops ops = {target_receive, target_send, attach,     detach, mark,
                                          hung_up,        is_queued,   end_output, destroy};
    struct wire *wire = memory_reserve(sizeof(*wire));
    if (!wire)
        violation("out of memory");
    wire->stream.ops = &ops;
    wire->window_bytes = random_below(2) ? MIB : 1000 + random_below(20000);
    list_append(&wires, &wire->link);
    connection_open(&wire->stream, &sim_listener);
    return wire;
}

void wire_close(struct wire *wire)
{
    struct pipe *pipe = &wire->to_target;
    pipe->end = pipe->arrived += random_below(pipe->end - pipe->arrived + 1);
    wire->host_closed = wire->news = true;
}

void wire_reset(struct wire *wire)
{
    wire->to_target.end = wire->to_target.arrived = wire->to_target.start;
    wire->host_closed = wire->was_reset = wire->news = true;
}

ssize_t wire_host_send(void *wire, const struct iovec *pieces, unsigned count)
{
    return (ssize_t)pipe_put(&((struct wire *)wire)->to_target, pieces, count, PIPE_BYTES, false);
}

struct pdu_input wire_host_receive(struct wire *wire)
{
    struct pipe *pipe = &wire->to_host;
    struct pdu_input input = {pipe->bytes + pipe->start, pipe->bytes + pipe->arrived};
    wire->news |= wire->was_full && pipe->start < pipe->arrived;
    wire->was_full &= pipe->start == pipe->arrived;
    pipe->start = pipe->arrived;
    return input;
}

static bool deliver(struct pipe *pipe)
{
    size_t waiting = pipe->end - pipe->arrived;
    if (!waiting || random_below(2))
        return false;
    pipe->arrived += random_below(2) ? waiting : 1 + random_below(waiting);
    return true;
}

bool wires_deliver(void)
{
    bool any = false;
    LIST_EACH (wire, &wires, struct wire, link) {
        any |= wire->to_target.arrived < wire->to_target.end || is_queued(&wire->stream);
        wire->news |= deliver(&wire->to_target);
        deliver(&wire->to_host);
        if (wire->host_closed && wire->target_gone) {
            list_remove(&wire->link);
            memory_release(wire, sizeof(*wire));
        }
    }
    return any;
}

void wires_notify(struct core *core)
{
    LIST_EACH (wire, &wires, struct wire, link) {
        if (wire->core != core || !wire->news)
            continue;
        wire->news = false;
        connection_ready(wire->stream.connection, wire->to_target.start < wire->to_target.arrived,
                         wire->to_host.end - wire->to_host.start < wire->window_bytes,
                         wire->host_closed);
    }
}

void wires_destroy(void)
{
    wires_deliver();
    if (!list_empty(&wires))
        violation("a stream was never destroyed");
}
