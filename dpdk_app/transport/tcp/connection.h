/*
 * An NVMe/TCP connection. It begins on the control core, where an admin queue stays. An I/O queue
 * moves to its data core after Connect, and comes back only to be freed, so that data cores never
 * allocate or log.
 */
#pragma once

#include "common/pdu_reader.h"
#include "common/tls.h"
#include "dpdk_app/nvme/auth/handshakes.h"
#include "dpdk_app/runtime/core.h"
#include "dpdk_app/transport/tcp/stream.h"
#include "dpdk_app/nvme/controller.h"
#include "dpdk_app/pipeline/outside_stage.h"

/* Some hosts post their event requests on top of a full admin queue. */
enum { MAX_REQUESTS = MAX_QUEUE_ENTRIES + MAX_ASYNC_EVENTS };

enum connection_state {
    CONNECTION_UNHEARD,  /* its first byte will say whether it uses TLS */
    CONNECTION_SECURING, /* in its TLS handshake */
    CONNECTION_NEW,      /* before ICReq */
    CONNECTION_OPEN,
    CONNECTION_CLOSING,   /* its backend I/O has to finish */
    CONNECTION_LINGERING, /* on the control core: the host has yet to read our last words */
    CONNECTION_CLOSED,
};

struct connection_lane {
    struct lane_queue queue;
    struct connection *connection;
};

struct pace {
    struct list link; /* in its core's list, while the throughput lane's output waits */
    uint64_t due_ns, freight_due_ns;
    size_t chunk_bytes; /* the data that one send offers, at most */
    /* Beside the latency lane, data goes a burst at a time. */
    size_t burst_bytes, burst_sent_bytes;
    uint64_t queued_since_ns, queued_ns;
    size_t overtaking_bytes;
    uint64_t unmarked_until_ns, next_mark_ns;
};

struct connection {
    struct nvme_queue queue;
    struct stream *stream;
    struct tls *tls; /* or NULL */
    struct core *core;
    const struct grant *grant; /* for an I/O queue on the shared path */
    enum connection_state state;
    uint16_t number; /* unique among live connections: the pipeline's queue number */
    bool readable, writable, peer_closed;
    bool behind; /* its last turn left data unsent, so reading more can wait */

    /* Reading the stream is work of the lane that its latest commands were steered to. */
    enum lane stream_lane;
    _Atomic enum lane marked_lane;
    struct connection_lane lanes[LANE_COUNT];
    struct pdu_stage stage;
    uint32_t stalled_windows;
    struct outside_stage outside;

    struct pdu_reader reader;
    struct request *arriving; /* whose capsule or data PDU is being read */
    unsigned steered_lanes;   /* a bitmap, for the bytes being parsed */
    unsigned borrower_count;  /* of requests whose data lies in the core's scratch buffer */
    struct request *borrowers[MAX_REQUESTS];
    struct pdu_format format;
    struct freight_remainder remainder;
    struct pace pace;

    struct list core_link, holding_link, control_link;
    struct message message;
    uint64_t deadline_ns;
    uint8_t address_hash;     /* of its host's */
    const char *close_reason; /* set if worth logging */
    struct buffer_pool admin_pool;
    struct handshake_step handshake;
    struct tls_peer tls_peer;

    struct list free_requests;
    unsigned made_requests;
    struct request requests[MAX_REQUESTS];
    alignas(NVME_PAGE_BYTES) uint8_t slots[MAX_REQUESTS][MAX_CAPSULE_DATA_BYTES];
    uint8_t remainder_bytes[FREIGHT_MAX_BYTES];
};

/* Control core: takes over a stream, or destroys it and returns NULL if there is no room. */
struct connection *connection_open(struct stream *stream, const struct port *port);
void connection_ready(struct connection *connection, bool readable, bool writable,
                      bool peer_closed);

/* While one host does all the talking, reading its socket is quicker than asking which to read. */
bool connections_expect_one(const struct core *core);
/* For a data core that expects one, and has no work. */
void connections_probe(struct core *core);

/* Parts of a core's step. */
void connections_sweep(struct core *core);
void connections_check_pace(struct core *core);
void connections_check_windows(struct core *core);
void connections_depart(struct core *core);
void connections_expire(uint64_t now_ns);

/* A data core's, again and again: they take no more commands, and say once they owe nothing. */
void connections_drain(struct core *core);

/* Control core. A stranger is a connection of no tenant: in its handshake, or for discovery. */
void connections_drop_a_stranger(void);
void connections_close_strangers(void);
void connections_cancel_all(void);
unsigned connections_count(void);
const struct connection *connection_by_number(unsigned number); /* or NULL */

/* Within net/. The first two return their cost in bytes. */
size_t connection_receive(struct connection *connection, size_t budget_bytes);
size_t connection_send(struct connection *connection, struct lane_queue *queue,
                       size_t budget_bytes);
/* A freight_send_fn for the connection's stream, through TLS if it has that. */
ssize_t connection_write(void *connection, const struct iovec *pieces, unsigned count);
void connection_begin_tls(struct connection *connection);
/* For an I/O queue that has reached its core. */
void connection_bind_stages(struct connection *connection);
/* Takes a command whose capsule has all come. */
void connection_steer(struct connection *connection, struct request *request,
                      struct pdu_command *pdu);
/* Moves the stream to the lane of the commands steered since the last call. */
void connection_follow_commands(struct connection *connection);
/* Copies out whatever requests still use of the core's scratch buffer. */
void connection_keep_borrowed_data(struct connection *connection);
/* Sends a PDU that belongs to no request, behind all that is in the stream. */
void connection_send_now(struct connection *connection, const void *header, const void *payload,
                         uint32_t payload_bytes);
void connection_close(struct connection *connection, const char *reason);

void pace_init(struct pace *pace);
/* True if the lane's output should wait for more. */
bool pace_holds_freight(struct connection *connection, const struct lane_queue *queue);
/* How much data it may send now. With none, replies wait too, or its queue might never empty. */
size_t pace_data_bytes(struct connection *connection, const struct lane_queue *queue);
void pace_note_sent(struct connection *connection, const struct lane_queue *queue,
                    size_t data_bytes);
/* Tells the network the stream's lane, if that has changed. */
void pace_mark_stream(struct connection *connection);
