/*
 * An NVMe/TCP connection. It begins on the control core, where an admin queue stays. An I/O queue
 * moves to its data core after Connect, and comes back only to be freed, so that data cores never
 * allocate or log. Each part of it belongs to the file that is named beside that part.
 */
#pragma once

#include "common/pdu_reader.h"
#include "common/tls.h"
#include "dpdk_app/nvme/auth/handshakes.h"
#include "dpdk_app/nvme/controller.h"
#include "dpdk_app/pipeline/outside_stage.h"
#include "dpdk_app/transport/tcp/stream.h"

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

/* What the connections of one core share. */
struct tcp_core {
    struct poller poller;
    struct list holding;       /* connections whose windows hold completions */
    struct list paced;         /* connections whose output waits for a time */
    uint64_t starved_until_ns; /* one of those has waited long for the link */
    uint64_t next_window_check_ns;
    struct connection *last_heard;
    unsigned heard_streak; /* of turns in which it alone had sent anything */
    struct freight freight;
    alignas(NVME_PAGE_BYTES) uint8_t scratch[SLICE_MAX_BYTES]; /* what the current turn received */
};

/* connection_receive.c */
struct receiver {
    struct pdu_reader reader;
    struct request *arriving; /* whose capsule or data PDU is being read */
    unsigned borrower_count;  /* of requests whose data lies in the core's scratch buffer */
    struct request *borrowers[MAX_REQUESTS];
};

/* connection_steer.c */
struct steering {
    /* Reading the stream is work of the lane that its latest commands were steered to. */
    enum lane stream_lane;
    unsigned steered_lanes; /* a bitmap, for the bytes being parsed */
    struct pdu_stage stage;
    uint32_t stalled_windows;
    struct list holding_link;
    struct outside_stage outside;
};

/* connection_send.c */
struct sender {
    struct pdu_format format;
    struct freight_remainder remainder;
    bool behind; /* its last turn left data unsent, so reading more can wait */
};

/* connection_lend.c */
/* For a shorter piece, pinning its pages and hearing of them costs more than the copy. */
enum { MIN_LENT_BYTES = 32 * KIB, MAX_LOANS = 64, MAX_LENT_SENDS = 256 };
struct lender {
    enum { LENDING_UNTRIED, LENDING_PAYS, LENDING_IS_COPIED } verdict;
    uint32_t sent_count, returned_count; /* of zero-copy sends, which the kernel numbers */
    unsigned first_loan, loan_count, offer_count;
    const void *offers[FREIGHT_MAX_PAYLOAD_BYTES / MIN_LENT_BYTES]; /* pieces of the next freight */
    bool is_returned[MAX_LENT_SENDS];
    struct loan {
        struct lane_queue *queue;
        struct buffer_lease lease;
        struct iovec buffer;
        bool is_sent;
        uint32_t sent_count; /* it ends once as many have returned */
    } loans[MAX_LOANS];
};

/* connection_pace.c */
struct pace {
    struct list link; /* in its core's list, while the throughput lane's output waits */
    uint64_t due_ns, freight_due_ns;
    size_t chunk_bytes; /* the data that one send offers, at most */
    /* Beside the latency lane, data goes a burst at a time. */
    size_t burst_bytes, burst_sent_bytes;
    uint64_t queued_since_ns, queued_ns;
    size_t overtaking_bytes;
    _Atomic enum lane marked_lane;
    uint64_t unmarked_until_ns, next_mark_ns;
};

/* connection_tls.c */
struct securing {
    struct handshake_step step;
    struct tls_peer peer;
    unsigned key_index, key_count; /* the one being tried, of those that the host may have */
    bool answered, retries;
    size_t hello_bytes, replayed_bytes;
};

/* connection_table.c, on the control core */
struct admission {
    uint16_t number; /* unique among live connections: the pipeline's queue number */
    struct list link;
    uint64_t deadline_ns;
    uint8_t address_hash; /* of its host's */
    bool output_ended;
    size_t dropped_bytes;     /* while it lingered */
    const char *close_reason; /* set if worth logging */
    struct buffer_pool buffers;
};

struct connection {
    struct nvme_queue queue;
    struct tcp_core *here;
    enum connection_state state;
    struct stream *stream;
    struct tls *tls; /* or NULL */
    bool readable, writable, peer_closed;

    struct sender sender;
    struct pace pace;
    struct steering steering;
    struct receiver receiver;
    struct admission admission;
    struct securing securing;
    struct lender lender;

    struct request requests[MAX_REQUESTS];
    alignas(NVME_PAGE_BYTES) uint8_t slots[MAX_REQUESTS][MAX_CAPSULE_DATA_BYTES];
    uint8_t remainder_bytes[FREIGHT_MAX_BYTES];
    uint8_t hello[16 * KIB]; /* as it came, to try it with another key */
};

bool tcp_transport_start(struct failure *why);
void tcp_transport_stop(void);

/* Control core: takes over a stream, or destroys it and returns NULL if too many are open. */
struct connection *connection_open(struct stream *stream, const struct listener *listener);
void connection_ready(struct connection *connection, bool readable, bool writable,
                      bool peer_closed);

/* The kernel no longer reads the data of those zero-copy sends. */
void connection_note_returned(struct connection *connection, uint32_t first, uint32_t last,
                              bool copied);

/* Control core. An unassociated connection is of no tenant: in its handshake, or for discovery. */
void connections_drop_one_unassociated(void);
void connections_close_unassociated(void);
void connections_cancel_all(void);
unsigned connections_count(void);
const struct connection *connection_by_number(unsigned number); /* or NULL */

/* ---- Within tcp/ ---- */

static inline struct connection *connection_of(const struct io_queue *queue)
{
    return CONTAINER_OF(queue, struct connection, queue.io);
}

extern const struct transport_ops tcp_ops;
extern struct tcp_core *tcp_cores[MAX_CORES];
extern struct poller connection_expiry;

/* These three return their cost in bytes. */
size_t connection_receive(struct connection *connection, size_t budget_bytes);
size_t connection_send(struct connection *connection, struct lane_queue *queue,
                       size_t budget_bytes);
size_t connection_linger(struct connection *connection, size_t budget_bytes);
void connection_release(struct io_queue *queue);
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

/* For a piece that is being loaded. If it may be lent, its request is marked. */
void lender_offer(struct connection *connection, struct request *request, struct iovec piece);
/* Takes over the buffer of a marked request that is ending. */
void lender_keep(struct connection *connection, struct request *request);
freight_send_fn lender_write;                         /* for a freight that has offers */
void lender_note_sent(struct connection *connection); /* after every freight */
void lender_stop(struct connection *connection);

void pace_init(struct pace *pace);
/* True if the lane's output should wait for more. */
bool pace_holds_freight(struct connection *connection, const struct lane_queue *queue);
/* How much data it may send now. With none, replies wait too, or its queue might never empty. */
size_t pace_data_bytes(struct connection *connection, const struct lane_queue *queue);
void pace_note_sent(struct connection *connection, const struct lane_queue *queue,
                    size_t data_bytes);
/* Tells the network the stream's lane, if that has changed. */
void pace_mark_stream(struct connection *connection);
