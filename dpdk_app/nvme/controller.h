/*
 * Controllers and their queues. The control core owns both; a data core reads only the fields
 * that are fixed by the time an I/O queue connects, and the atomic ones.
 */
#pragma once

#include "common/nvme_pages.h"
#include "common/psk.h"
#include "dpdk_app/io/queue.h"
#include "dpdk_app/nvme/subsystem.h"

enum { NVME_VERSION = 0x00010400, MAX_RESERVATION_NOTICES = 16 };

/* Whom a TLS handshake was between, and with which key. */
struct tls_peer {
    struct psk_parties parties;
    uint64_t key_fingerprint; /* 0 if they have none */
};

enum { PEER_BYTES = INET6_ADDRSTRLEN + 8 };
#define NO_UID ((uid_t)-1)

struct nvme_queue {
    struct io_queue io;
    struct controller *controller; /* NULL until Connect succeeds */
    uint16_t qid;
    uint16_t entries;
    uint16_t sq_head;
    bool flow_control;
    bool extension;

    struct list link; /* in its controller, for an I/O queue */
    enum lane placed_lane;
    bool placed_first;                     /* of its controller's */
    bool over_quota;                       /* at its latest Connect */
    struct authentication *authentication; /* if its Connect asked for that */

    /* From the transport. */
    const struct listener *listener; /* NULL for rings */
    const struct tls_peer *tls;      /* NULL without TLS */
    struct in6_addr peer_address;
    uid_t peer_uid; /* whose socket the other end is, if that is on this machine; else NO_UID */
    char local_address[INET6_ADDRSTRLEN];
    char peer[PEER_BYTES];
};

/* The queues that the control core has given each core. */
extern struct core_load {
    unsigned queue_counts[LANE_COUNT];       /* by tenant lane */
    unsigned first_queue_counts[LANE_COUNT]; /* of those, the ones that hosts opened first */
    uint64_t placed_count;                   /* ever */
} core_loads[MAX_CORES];

struct controller {
    struct subsystem *subsystem;
    struct tenant *tenant; /* NULL for discovery */
    struct nvme_queue *admin;
    bool has_cache; /* as it first told its host, who remembers that */
    atomic_bool write_through;
    const char *path;
    struct local_session *session;         /* if it has a region */
    struct discovery_view *discovery_view; /* its log, as it last read it; see discovery.c */

    struct list link;
    struct list io_queues;
    uint16_t cntlid;
    uint8_t host_id[NVME_HOST_ID_BYTES];
    uint8_t session_id[SESSION_ID_BYTES];
    char host_nqn[NVME_NQN_FIELD_BYTES];
    uint32_t configuration, status; /* CC and CSTS */
    uint32_t keep_alive_ms;
    uint64_t heard_ns;

    /* Cleared by a reset, from here on. */
    struct controller_features {
        bool extension;
        uint16_t io_queue_count;
        uint16_t promised_queue_count; /* allotted, and not yet connected */
        uint64_t promised_until_ns;
        uint32_t arbitration, error_recovery, write_atomicity, async_events;
        uint32_t temperature_limits[2];
        uint64_t unwanted_notices[NOTICE_KINDS][MAX_NSID / 64 + 1];
    } features;
    struct controller_events {
        struct request *waiting[MAX_ASYNC_EVENTS];
        unsigned waiting_count;
        /* Bitmaps of enum event_kind: the host has not been told; it has, and has not read the log.
         */
        uint8_t pending, masked;
        uint64_t changed_namespaces[MAX_NSID / 64 + 1];
        struct nvme_reservation_notice notices[MAX_RESERVATION_NOTICES]; /* the oldest first */
        unsigned notice_count;
        uint64_t notices_ever;
    } events;
};

static inline struct nvme_queue *nvme_queue_of(const struct request *request)
{
    return CONTAINER_OF(request->queue, struct nvme_queue, io);
}

static inline struct controller *controller_of(const struct request *request)
{
    return nvme_queue_of(request)->controller;
}

/* The next number that no controller has, or 0 if the subsystem's range is used up. */
uint16_t controller_next_id(struct subsystem *subsystem);
/* It takes the number that `host` names, unless that is 0 or dynamic. NULL if there is no room. */
struct controller *controller_create(struct subsystem *subsystem, struct tenant *tenant,
                                     struct nvme_queue *admin,
                                     const struct nvme_connect_data *host);

/* Gives an I/O queue its core. False if its tenant has too many. */
bool controller_add_queue(struct controller *controller, struct nvme_queue *queue);
void controller_cancel_io_queues(struct controller *controller);
void controller_cancel(struct controller *controller);

/* Cancels its tenant's earlier controllers of that session. An id of zeroes names none. */
void controller_supersede(struct controller *controller, const void *session_id);

/* For a host that cannot name its session: fences the controllers that it may have given up on. */
void controller_doubt_predecessors(const struct controller *controller);
/* How many I/O queues its tenant's settings and its volumes' caps allow it. */
unsigned controller_queue_limit(const struct controller *controller);
/* What clearing CC.EN does. */
void controller_reset(struct controller *controller);

bool controller_keep_alive_expired(const struct controller *controller, uint64_t now_ns);

/* Whether it is liblaneway's, or a local client's. */
bool controller_has_session(const struct controller *controller);
/* Whether this target may give that ID, beside any others that serve the subsystem. */
bool controller_id_is_ours(const struct subsystem *subsystem, uint16_t cntlid);

static inline bool controller_is_discovery(const struct controller *controller)
{
    return controller->tenant == NULL;
}

/* For a queue that has left its core. An admin queue takes its controller's I/O queues with it. */
void queue_closed(struct nvme_queue *queue);

/* Ends a closed queue. False while others still refer to it: ask again later. */
bool queue_release(struct nvme_queue *queue);
