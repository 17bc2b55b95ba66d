#pragma once

#include "initiator/lib/arena.h"
#include "initiator/lib/redial.h"

enum operation {
    OPERATION_NONE,
    OPERATION_READ,
    OPERATION_WRITE,
    OPERATION_SWAP, /* Compare and Write */
    OPERATION_ZERO,
    OPERATION_DISCARD,
    OPERATION_FLUSH
};

struct laneway_request {
    struct list link;
    enum operation operation;
    enum laneway_lane lane;
    bool fua, deallocates;
    bool issued; /* in part at least, on the present link */
    uint8_t resubmissions;
    uint8_t *buffer, *expected;
    uint64_t offset, bytes;
    uint64_t issued_bytes;
    uint64_t covered_writes; /* for a flush: the session's `finished_writes` at its submit */
    unsigned unfinished;     /* its commands in flight, and one more while it has more to issue */
    struct laneway_completion completion;
};

static inline bool request_writes(const struct laneway_request *request)
{
    return request->operation != OPERATION_READ && request->operation != OPERATION_FLUSH;
}

/* A queue, and the requests that wait for room in it. */
struct channel {
    struct queue *queue;
    struct list backlog;
    unsigned request_count; /* submitted and unfinished */
    bool watching_output;
};

struct laneway {
    struct laneway_options options;
    struct link *link;     /* closed while reconnecting, and once the session has ended */
    struct redial *redial; /* while reconnecting */
    enum laneway_lane lane;
    int error; /* what ended the session, or 0 */

    /* With one queue, or none, both lanes use the last. */
    struct channel channels[LANE_COUNT];
    struct list free, taken, done;
    struct laneway_request *requests;
    struct laneway_completion *reaped;

    bool latency_used;         /* since the clock was last read */
    uint64_t latency_until_ns; /* slices stay short until then */
    uint64_t silent_since_ns;  /* 0 while the target is heard from */
    uint64_t spin_ns;          /* how long a wait polls before it sleeps */
    bool throughput_skipped;
    uint64_t socket_check_ns; /* when a region's socket last had a look */

    int epoll_fd, timer_fd; /* -1 until laneway_fd is called */
    uint64_t timer_ns;

    /* Counts of writes without FUA: so many have been flushed, or may have met a power cut. */
    uint64_t finished_writes, flushed_writes, doubtful_writes;
    uint64_t reconnect_count;
    bool doubted; /* this silence has already cost a link */
    struct arena arena;
    char subsystem_nqn[NVME_NQN_FIELD_BYTES];
    struct failure why, fallback;
};

extern _Thread_local struct failure last_failure;
/* Sets the thread's last error, and is its code. */
#define REPORT(code, ...) (failure_set(&last_failure, code, __VA_ARGS__), code)

/* Reports again what ended the session. */
int session_error(const struct laneway *session);

void session_take_link(struct laneway *session, struct link *link);
void session_disconnect(struct laneway *session, bool orderly);
/* For the link's `why`. It starts to reconnect, or ends the session and fails its requests. */
void session_lose_link(struct laneway *session);
/* While it reconnects, this is due every RESUME_POLL_INTERVAL_NS that requests wait. */
void session_try_resuming(struct laneway *session);
#define RESUME_POLL_INTERVAL_NS (2 * NS_PER_MS)
/* For a busy session: when session_time_out is due, unless the target is heard from. */
uint64_t session_deadline_ns(struct laneway *session, uint64_t now_ns);
void session_time_out(struct laneway *session);

/* Checks a request and queues it on its lane, or completes it with an error. */
void request_submit(struct laneway *session, struct laneway_request *request);
/* Queues one that has been checked, from its beginning. */
void request_enqueue(struct laneway *session, struct laneway_request *request);
void request_fail(struct laneway *session, struct laneway_request *request, int error);
/* Turns a channel's backlog into commands, as far as its queue has room. */
void channel_issue(struct laneway *session, struct channel *channel);
/* Credits finished commands to their requests. False if the target is deleting the queue. */
bool channel_collect(struct laneway *session, struct channel *channel);

static inline bool session_busy(const struct laneway *session)
{
    return session->channels[LANE_LATENCY].request_count ||
           session->channels[LANE_THROUGHPUT].request_count;
}

/* How often a busy session must look for what no socket announces, or 0. */
static inline uint64_t session_poll_interval_ns(const struct laneway *session)
{
    if (session->redial)
        return RESUME_POLL_INTERVAL_NS;
    return session->link->ops->check_target && link_in_vm(session->link) ? VM_POLL_INTERVAL_NS : 0;
}

static inline bool channel_has_output(const struct channel *channel)
{
    const struct laneway_request *next =
        LIST_FRONT(&channel->backlog, struct laneway_request, link);
    const struct list *idle = &channel->queue->idle;
    return queue_has_output(channel->queue) ||
           (next && !list_empty(idle) &&
            (next->operation != OPERATION_SWAP || idle->next != idle->previous));
}

static inline struct lane_wait channel_wait(const struct channel *channel)
{
    return (struct lane_wait){channel->request_count,
                              channel->queue && channel_has_output(channel)};
}

/* What to poll for a lane. The descriptor is -1 if there is none. */
static inline struct pollfd session_descriptor(const struct laneway *session, enum lane lane,
                                               struct lane_wait wait)
{
    if (!session->channels[lane].queue)
        return (struct pollfd){.fd = -1};
    return session->link->ops->descriptor(session->link, lane, wait);
}

/* Before waiting on sockets. False if there is work that they would not announce. */
bool session_expect(struct laneway *session);

/* Makes the session's descriptor, if it has one, match its state. */
void descriptor_update(struct laneway *session);
bool descriptor_watch_link(struct laneway *session);
void descriptor_forget(struct laneway *session);
void descriptor_close(struct laneway *session);
