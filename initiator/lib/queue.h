/* The host's end of a queue, on a socket or a ring. Nothing that the target sends is trusted. */
#pragma once

#include "common/extension.h"
#include "common/freight.h"
#include "common/list.h"
#include "common/pdu_reader.h"
#include "common/tls.h"
#include "initiator/lib/transport.h"
#include "initiator/lib/url.h"

enum {
    QUEUE_MAX_ENTRIES = 1024,
    MAX_SLICE_BYTES = 256 * KIB,
};

enum command_state { COMMAND_IDLE, COMMAND_UNSENT, COMMAND_SENT };

struct command {
    struct list link;
    enum command_state state;
    uint16_t status;
    bool damaged; /* its data arrived with a wrong digest */
    bool staged;  /* its data passes through a region's staging area */
    struct nvme_command entry;
    uint64_t result;
    uint8_t *data;
    uint32_t data_bytes, moved_bytes;
    uint32_t requested_bytes; /* by R2Ts so far */
    uint16_t transfer_tag;
    struct nvme_dsm_range range;
    struct laneway_request *request;
};

/* Working memory that the queues of a session share. */
struct workspace {
    struct freight freight;
    union {
        uint8_t scratch[MAX_SLICE_BYTES];
        union ring_command batch[RING_ENTRIES];
    };
};

struct queue {
    int fd;                /* -1 on a ring */
    struct tls *tls;       /* or NULL */
    struct region *region; /* where its data lies, unless on TCP */
    enum lane lane;        /* its ring and staging area there */
    bool stalled;          /* it can send no more until a command completes */
    struct workspace *workspace;
    struct failure *why;
    uint32_t timeout_ms;
    uint32_t capsule_data_bytes, max_h2c_bytes;
    bool extension;
    bool heard; /* set whenever bytes arrive */

    struct pdu_reader reader;
    struct command *arriving;
    struct pdu_format format;
    struct freight_remainder remainder;

    unsigned outstanding;
    struct list idle, unsent, sending_data, finished;
    uint32_t free_windows;
    uint32_t unreported_slots[WINDOW_COUNT];
    struct command *by_cid[FIRST_UNWINDOWED_CID + QUEUE_MAX_ENTRIES];
    struct command commands[];
};

struct queue_settings {
    const struct address *address;
    struct workspace *workspace;
    struct failure *why; /* where this queue's failures are told */
    uint32_t timeout_ms;
    uint8_t digests;
    const struct credentials *keys; /* NULL on a local path */
    const char *subsystem_nqn;      /* which TLS names */
};

/* One that leads nowhere yet. It can hold `depth` commands at once. */
struct queue *queue_create(const struct queue_settings *settings, unsigned depth);
/* Also connects, starts TLS if there is a key for it, and exchanges ICReq and ICResp. */
struct queue *queue_open(const struct queue_settings *settings, unsigned depth);
void queue_close(struct queue *queue);

/* A cleared command, or NULL when all are out. */
struct command *queue_take_command(struct queue *queue);
/* Queues a filled command for sending. `cid` is a window's slot, or CID_UNWINDOWED. */
void queue_start_command(struct queue *queue, struct command *command, int cid);
enum { CID_UNWINDOWED = -1 };
/* For a command in `finished`. */
void queue_free_command(struct queue *queue, struct command *command);

/* Whether TLS holds bytes that the socket will not announce. */
static inline bool queue_has_input(const struct queue *queue)
{
    return queue->tls && tls_has_input(queue->tls);
}

static inline bool queue_has_output(const struct queue *queue)
{
    return (!list_empty(&queue->unsent) && !queue->stalled) || !list_empty(&queue->sending_data) ||
           freight_remains(&queue->remainder);
}

/* Each moves about `slice_bytes` at most, without blocking. False when the queue has failed. */
bool queue_send(struct queue *queue, size_t slice_bytes);
bool queue_receive(struct queue *queue, size_t slice_bytes);

/* Runs one command on an idle queue. Returns its status, or -1 when the queue has failed. */
int queue_execute(struct queue *queue, struct nvme_command entry, void *data, uint32_t data_bytes,
                  uint64_t *result);
