/* Opening and ending a session. */
#include "initiator/lib/session.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/tcp_socket.h"

enum {
    DEFAULT_QUEUE_DEPTH = 128,
    MAX_QUEUE_DEPTH = 65536,
    DEFAULT_TIMEOUT_MS = 30000,
    KNOWN_FLAGS = LANEWAY_STOCK | LANEWAY_HEADER_DIGEST | LANEWAY_DATA_DIGEST,
};

_Thread_local struct failure last_failure;

const char *laneway_last_error(void)
{
    return last_failure.text;
}

static int report(const struct failure *why)
{
    last_failure = *why;
    return why->code;
}

/* An older caller's struct is padded with defaults; a newer one's must ask for nothing new. */
static bool take_options(struct laneway_options *options, const struct laneway_options *given,
                         struct failure *why)
{
    if (given && given->size < sizeof(given->size))
        return FAIL(why, -EINVAL, "set options.size to sizeof(struct laneway_options)");
    if (given)
        memcpy(options, given, MIN(given->size, sizeof(*options)));
    for (size_t i = sizeof(*options); given && i < given->size; i++) {
        if (((const uint8_t *)given)[i])
            return FAIL(why, -E2BIG, "an option is set that this liblaneway does not know");
    }
    if (options->flags & ~KNOWN_FLAGS)
        return FAIL(why, -EINVAL, "a flag is set that this liblaneway does not know");
    if (options->lane > LANEWAY_LANE_THROUGHPUT)
        return FAIL(why, -EINVAL, "lane is not an enum laneway_lane");
    if (options->queue_depth > MAX_QUEUE_DEPTH || options->window_size > WINDOW_SLOTS)
        return FAIL(why, -EINVAL, "queue_depth is at most %d, and window_size at most %d",
                    MAX_QUEUE_DEPTH, WINDOW_SLOTS);
    if (!options->queue_depth)
        options->queue_depth = DEFAULT_QUEUE_DEPTH;
    options->timeout_ms =
        options->timeout_ms ? MIN(options->timeout_ms, INT_MAX) : DEFAULT_TIMEOUT_MS;
    if (options->slice_bytes)
        options->slice_bytes = MAX(4 * KIB, MIN(options->slice_bytes, MAX_SLICE_BYTES));
    return true;
}

static bool open_controller(struct laneway *session)
{
    uint32_t flags = session->options.flags;
    struct queue_settings settings = {.address = &session->address,
                                      .workspace = &session->workspace,
                                      .why = &session->why,
                                      .timeout_ms = session->options.timeout_ms,
                                      .digests =
                                          (flags & LANEWAY_HEADER_DIGEST ? PDU_HEADER_DIGEST : 0) |
                                          (flags & LANEWAY_DATA_DIGEST ? PDU_DATA_DIGEST : 0)};
    char resolved[NVME_NQN_FIELD_BYTES];
    bool is_nqn = strncmp(session->address.name, "nqn.", 4) == 0;
    if (!is_nqn && !discovery_resolve(&settings, resolved))
        return false;
    session->controller.settings = settings;
    return controller_open(&session->controller, is_nqn ? session->address.name : resolved,
                           !(flags & LANEWAY_STOCK)) &&
           controller_find_namespace(&session->controller, session->address.nsid, &session->volume);
}

static bool open_channels(struct laneway *session)
{
    unsigned count = controller_ask_for_queues(
        &session->controller, session->options.flags & LANEWAY_STOCK ? 1 : LANE_COUNT);
    for (unsigned qid = 1; qid <= count; qid++) {
        enum lane lane = LANE_COUNT - qid;
        struct queue *queue =
            controller_open_queue(&session->controller, qid, session->options.queue_depth);
        if (!queue)
            return false;
        session->channels[lane].queue = queue;
        if (lane == LANE_LATENCY)
            tcp_socket_mark(queue->fd, lane);
    }
    return count > 0;
}

static bool open_rings(struct laneway *session)
{
    struct queue_settings settings = {.workspace = &session->workspace, .why = &session->why};
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct queue *queue = queue_create(&settings, RING_ENTRIES);
        if (!queue)
            return false;
        queue->region = &session->region;
        queue->lane = lane;
        session->channels[lane].queue = queue;
    }
    return true;
}

static bool open_path(struct laneway *session)
{
    enum path path = session->address.path;
    if (path != PATH_TCP) {
        if (session->options.flags)
            failure_set(&session->fallback, -EINVAL, "stock mode and digests are for TCP alone");
        else if (broker_attach(&session->address, &session->options, &session->region,
                               &session->controller, &session->volume, &session->fallback))
            return open_rings(session);
    }
    if (path != PATH_DIRECT)
        return open_controller(session) && open_channels(session);
    session->why = session->fallback;
    return false;
}

static bool make_requests(struct laneway *session)
{
    uint32_t depth = session->options.queue_depth;
    session->requests = calloc(depth, sizeof(*session->requests));
    session->reaped = calloc(depth, sizeof(*session->reaped));
    if (!session->requests || !session->reaped)
        return FAIL(&session->why, -ENOMEM, "no memory for %u requests", depth);
    for (uint32_t i = 0; i < depth; i++)
        list_append(&session->free, &session->requests[i].link);
    return true;
}

int laneway_connect(const char *url, const struct laneway_options *options, struct laneway **result)
{
    struct laneway *session = calloc(1, sizeof(*session));
    *result = NULL;
    if (!session)
        return REPORT(-ENOMEM, "no memory for a session");
    session->epoll_fd = session->timer_fd = -1;
    list_init(&session->free);
    list_init(&session->taken);
    list_init(&session->done);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        list_init(&session->channels[lane].backlog);

    if (take_options(&session->options, options, &session->why) &&
        address_parse(&session->address, url, &session->options, &session->why) &&
        make_requests(session) && open_path(session)) {
        *result = session;
        return 0;
    }
    int error = session->error = report(&session->why);
    laneway_close(session);
    return error;
}

static void disconnect(struct laneway *session, bool keep_buffers)
{
    descriptor_forget(session);
    region_leave(&session->region, keep_buffers);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct channel *channel = &session->channels[lane];
        queue_close(channel->queue);
        channel->queue = NULL;
        channel->request_count = 0;
    }
    controller_close(&session->controller, !session->error);
}

void session_end(struct laneway *session)
{
    session->error = report(&session->why);
    disconnect(session, true);
    for (uint32_t i = 0; i < session->options.queue_depth; i++) {
        if (session->requests[i].unfinished)
            request_fail(session, &session->requests[i], session->error);
    }
}

int session_error(const struct laneway *session)
{
    return report(&session->why);
}

void laneway_close(struct laneway *session)
{
    if (!session)
        return;
    disconnect(session, false);
    region_close(&session->region);
    descriptor_close(session);
    free(session->requests);
    free(session->reaped);
    free(session);
}

int laneway_get_info(const struct laneway *session, struct laneway_info *info)
{
    if (info->size < sizeof(info->size))
        return REPORT(-EINVAL, "set info.size to sizeof(struct laneway_info)");
    const struct namespace_info *volume = &session->volume;
    struct laneway_info known = {.size = info->size,
                                 .volume_bytes = volume->block_count << volume->block_shift,
                                 .block_bytes = 1U << volume->block_shift,
                                 .nsid = volume->nsid,
                                 .read_only = volume->read_only,
                                 .tenant = session->controller.tenant,
                                 .path = session->region.bytes ? "direct" : "tcp",
                                 .subsystem_nqn = session->controller.subsystem_nqn,
                                 .fallback_reason = session->fallback.text};
    memset(info, 0, known.size);
    memcpy(info, &known, MIN(known.size, sizeof(known)));
    return 0;
}

void *laneway_alloc(struct laneway *session, size_t bytes)
{
    void *buffer = session ? region_alloc(&session->region, bytes) : NULL;
    if (buffer || posix_memalign(&buffer, NVME_PAGE_BYTES, bytes) == 0)
        return buffer;
    failure_set(&last_failure, -ENOMEM, "no memory for a buffer of %zu bytes", bytes);
    return NULL;
}

void laneway_free(struct laneway *session, void *buffer)
{
    if (!session || !region_free(&session->region, buffer))
        free(buffer);
}
