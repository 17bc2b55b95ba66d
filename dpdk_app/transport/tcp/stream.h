/* A byte stream to a host: on a kernel socket, on a DPDK port, or in the tests' simulation. */
#pragma once

#include "common/extension.h"
#include "common/freight.h"

struct core;
struct connection;
struct stream;

struct stream_ops {
    /* As tcp_socket_receive. A short read means that the stream is empty for now. */
    ssize_t (*receive)(struct stream *stream, const struct iovec plan[2]);
    freight_send_fn *send;
    /* While attached, it calls connection_ready on that core at each change, and once at first. */
    bool (*attach)(struct stream *stream, struct core *core);
    void (*detach)(struct stream *stream, struct core *core);
    void (*mark)(struct stream *stream, enum lane lane);
    /* Whether the host has closed its end, even behind unread bytes. From any core. */
    bool (*hung_up)(const struct stream *stream);
    /* Whether anything that it has sent still waits for the link, on this machine. */
    bool (*is_queued)(const struct stream *stream);
    void (*end_output)(struct stream *stream);
    void (*destroy)(struct stream *stream);
    /* What a send would take now. NULL if only trying can tell. */
    size_t (*room_bytes)(const struct stream *stream);
    /* Whether the host has yet to acknowledge something. NULL if closing loses nothing. */
    bool (*is_unacknowledged)(const struct stream *stream);
    /* Optional: the data core that hears it best, or NULL. */
    struct core *(*nearest_core)(const struct stream *stream);
    /*
     * Optional: as `send`, with `more` if another call follows. If `lends` is set, and stays so, it
     * reads the pieces until it calls connection_note_returned.
     */
    ssize_t (*lend)(struct stream *stream, const struct iovec *pieces, unsigned count, bool *lends,
                    bool more);
};

struct stream {
    const struct stream_ops *ops;
    struct connection *connection;
};

/* Takes over a connected, non-blocking socket. NULL without memory. */
struct stream *socket_stream_create(int fd);
