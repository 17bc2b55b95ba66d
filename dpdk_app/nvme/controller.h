/*
 * Controllers and their queues. The control core owns both; a data core reads only the fields
 * that are fixed by the time an I/O queue connects, and the atomic ones.
 */
#pragma once

#include "common/psk.h"
#include "dpdk_app/io/request.h"
#include "dpdk_app/nvme/subsystem.h"

enum {
    NVME_VERSION = 0x00010400,
    EVENT_NAMESPACES_CHANGED = 1 << 8, /* bits of OAES, and of feature 0Bh */
};
#define EVENT_DISCOVERY_CHANGED (UINT32_C(1) << 31)

/* Whom a TLS handshake was between, and with which of the keyring's keys. */
struct tls_peer {
    struct psk_parties parties;
    uint64_t key_serial;
};

struct nvme_queue {
    struct controller *controller; /* NULL until Connect succeeds */
    uint16_t qid;
    uint16_t entries;
    uint16_t sq_head;
    bool flow_control;
    bool extension;
    atomic_bool cancelled; /* no write of this queue may start any more */
    bool draining;         /* the target is stopping, so its core takes no more commands */
    atomic_bool drained;   /* and has answered those that it took */
    struct command_times times;
    uint64_t alive_epoch; /* see queue_may_write */

    struct list link;  /* in its controller, for an I/O queue */
    struct core *core; /* where it runs */
    enum lane placed_lane;
    bool placed_first;                     /* of its controller's */
    bool found_no_room;                    /* at its latest Connect */
    struct authentication *authentication; /* if its Connect asked for that */

    /* From the transport. `hung_up` may be called from any core. */
    bool (*hung_up)(const struct nvme_queue *queue);
    struct core *(*nearest_core)(
        const struct nvme_queue *queue); /* it and its answer may be NULL */
    const struct port *port;
    const struct tls_peer *tls; /* NULL without TLS */
    char local_address[INET6_ADDRSTRLEN];
    char peer[INET6_ADDRSTRLEN + 8];
};

struct controller {
    struct subsystem *subsystem;
    struct tenant *tenant; /* NULL for discovery */
    struct nvme_queue *admin;
    atomic_bool write_through;
    const char *path;
    struct grant *grant; /* of its region, if it has one */

    struct list link;
    struct list io_queues;
    uint16_t cntlid;
    uint8_t host_id[16];
    uint8_t session_id[SESSION_ID_BYTES];
    char host_nqn[NVME_NQN_FIELD_BYTES];
    uint32_t configuration, status; /* CC and CSTS */
    uint32_t keep_alive_ms;
    uint64_t heard_ns;

    /* Cleared by a reset, from here on. */
    struct controller_features {
        bool extension;
        uint16_t io_queue_count;
        uint16_t promised_queue_count; /* granted, and not yet connected */
        uint64_t promised_until_ns;
        uint32_t arbitration, error_recovery, write_atomicity, async_events;
        uint32_t temperature_limits[2];
    } features;
    struct controller_events {
        struct request *waiting[MAX_ASYNC_EVENTS];
        unsigned waiting_count;
        bool pending; /* the host has not been told */
        bool masked;  /* it has, and has not yet read the log */
        uint64_t changed_namespaces[MAX_NSID / 64 + 1];
    } events;
};

/* The next number that no controller has, or 0 if the subsystem's range is used up. */
uint16_t controller_next_id(struct subsystem *subsystem);
/* It takes the number that `host` names, unless that is 0 or dynamic. NULL if there is no room. */
struct controller *controller_create(struct subsystem *subsystem, struct tenant *tenant,
                                     struct nvme_queue *admin,
                                     const struct nvme_connect_data *host);

/* Gives an I/O queue its core. False without memory or room. */
bool controller_add_queue(struct controller *controller, struct nvme_queue *queue);
void controller_cancel_io_queues(struct controller *controller);
void controller_cancel(struct controller *controller);

/* Cancels its tenant's earlier controllers of that session. An id of zeroes names none. */
void controller_supersede(struct controller *controller, const void *session_id);

/* What clearing CC.EN does. */
void controller_reset(struct controller *controller);

bool controller_keep_alive_expired(const struct controller *controller, uint64_t now_ns);

/* Announces a change in a namespace, or with 0 a change in the discovery log. */
void controllers_notify(struct subsystem *subsystem, uint32_t nsid);
void controller_deliver_event(struct controller *controller);
struct request *controller_take_event_request(struct controller *controller, unsigned position);

static inline bool controller_is_discovery(const struct controller *controller)
{
    return controller->tenant == NULL;
}

/* From any core: stops the queue's writes at once, and has its core close it. */
void queue_cancel(struct nvme_queue *queue);

/* For a queue that has left its core. An admin queue takes its controller's I/O queues with it. */
void queue_closed(struct nvme_queue *queue);

/* Ends a closed queue. False while others still refer to it: ask again later. */
bool queue_release(struct nvme_queue *queue);

/* The fence against stale writes. The caller holds `claim`, and stores the data if this is true. */
bool queue_may_write(struct nvme_queue *queue, const struct range_claim *claim);
