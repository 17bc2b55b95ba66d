#pragma once

#include "initiator/lib/region.h"

enum operation {
    OPERATION_NONE,
    OPERATION_READ,
    OPERATION_WRITE,
    OPERATION_ZERO,
    OPERATION_DISCARD,
    OPERATION_FLUSH
};

struct laneway_request {
    struct list link;
    enum operation operation;
    enum laneway_lane lane;
    bool fua;
    uint8_t *buffer;
    uint64_t offset, bytes;
    uint64_t issued_bytes;
    unsigned unfinished; /* its commands in flight, and one more while it has more to issue */
    struct laneway_completion completion;
};

/* A queue, and the requests that wait for room in it. */
struct channel {
    struct queue *queue;
    struct list backlog;
    unsigned request_count; /* submitted and unfinished */
    bool watching_output;
};

struct laneway {
    struct laneway_options options;
    struct address address;
    struct credentials keys;
    struct controller controller;
    struct namespace_info volume;
    struct region region;
    uint8_t token[REGION_TOKEN_BYTES];
    struct failure why, fallback;
    int error; /* what ended the session, or 0 */

    /* With one queue, both lanes use the last. */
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
    struct workspace workspace;
};

extern _Thread_local struct failure last_failure;
/* Sets the thread's last error, and is its code. */
#define REPORT(code, ...) (failure_set(&last_failure, code, __VA_ARGS__), code)

/* Reports again what ended the session. */
int session_error(const struct laneway *session);

/* Closes the connections, and fails every unfinished request with `why`. */
void session_end(struct laneway *session);

/* Checks a request and queues it on its lane, or completes it with an error. */
void request_submit(struct laneway *session, struct laneway_request *request);
void request_fail(struct laneway *session, struct laneway_request *request, int error);
/* Turns a channel's backlog into commands, as far as its queue has room. */
void channel_issue(struct laneway *session, struct channel *channel);
/* Credits finished commands to their requests. */
void channel_collect(struct laneway *session, struct channel *channel);

static inline bool session_busy(const struct laneway *session)
{
    return session->channels[LANE_LATENCY].request_count ||
           session->channels[LANE_THROUGHPUT].request_count;
}

/* Opens the path that the address names, or the best that can be had. */
bool session_open_path(struct laneway *session);
/* Undoes that, but for unmapping the region. */
void session_disconnect(struct laneway *session, bool keep_buffers);

static inline bool session_on_rings(const struct laneway *session)
{
    return session->region.bytes && session->region.path != LOCAL_SHARED;
}

/* Nothing can wake a guest that waits for its rings, so it looks this often. */
#define VM_POLL_INTERVAL_NS (100 * NS_PER_US)
static inline bool session_must_poll(const struct laneway *session)
{
    return session_on_rings(session) && session->region.device_fd >= 0;
}

/* The socket to wait on for a lane, or -1. Rings have one for both. */
static inline int session_socket(const struct laneway *session, enum lane lane)
{
    const struct queue *queue = session->channels[lane].queue;
    if (!queue)
        return -1;
    return queue_on_ring(queue) && lane == LANE_LATENCY ? queue->region->socket_fd : queue->fd;
}

static inline bool channel_has_output(const struct channel *channel)
{
    return queue_has_output(channel->queue) ||
           (!list_empty(&channel->backlog) && !list_empty(&channel->queue->idle));
}

/* Before waiting on sockets. False if there is work that they would not announce. */
bool session_expect(struct laneway *session);

/* Makes the session's descriptor, if it has one, match its state. */
void descriptor_update(struct laneway *session);
void descriptor_forget(struct laneway *session);
void descriptor_close(struct laneway *session);
