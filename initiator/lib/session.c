/* Opening and closing a session, and what it can say of itself. */
#include "initiator/lib/session.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uuid/uuid.h>

enum {
    DEFAULT_QUEUE_DEPTH = 128,
    MAX_QUEUE_DEPTH = 65536,
    DEFAULT_TIMEOUT_MS = 30000,
    OWNER_PATIENCE_MS = 10000,
    OWNER_POLL_US = 50000,
    KNOWN_FLAGS =
        LANEWAY_STOCK | LANEWAY_HEADER_DIGEST | LANEWAY_DATA_DIGEST | LANEWAY_NO_RECONNECT,
    KNOWN_MECHANISMS =
        LANEWAY_ZERO_COPY | LANEWAY_POLLING | LANEWAY_LOCK_FREE_SLOTS | LANEWAY_UNASKED_WRITES,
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
    if (options->without & ~(uint64_t)KNOWN_MECHANISMS)
        return FAIL(why, -E2BIG, "an option is set that this liblaneway does not know");
    if (options->lane > LANEWAY_LANE_THROUGHPUT)
        return FAIL(why, -EINVAL, "lane is not an enum laneway_lane");
    if (options->queue_depth > MAX_QUEUE_DEPTH || options->window_size > WINDOW_SLOTS)
        return FAIL(why, -EINVAL, "queue_depth is at most %d, and window_size at most %d",
                    MAX_QUEUE_DEPTH, WINDOW_SLOTS);
    if (!options->queue_depth)
        options->queue_depth = DEFAULT_QUEUE_DEPTH;
    if (options->slice_bytes)
        options->slice_bytes = MAX(4 * KIB, MIN(options->slice_bytes, MAX_SLICE_BYTES));
    return true;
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

/* Where there are only standbys, one of them is about to take over. */
static struct link *await_owner(struct link_plan *plan, struct failure *why)
{
    uint64_t deadline_ns =
        monotonic_ns() + MIN(plan->options.timeout_ms, OWNER_PATIENCE_MS) * NS_PER_MS;
    struct link *link;
    while (!(link = link_open(plan, why)) && why->code == -EREMOTE &&
           plan->address.path >= PATH_TCP && monotonic_ns() < deadline_ns)
        usleep(OWNER_POLL_US);
    return link;
}

static bool open_first_link(struct laneway *session, const char *url)
{
    struct laneway_options *options = &session->options;
    struct link_plan plan = {.memory_fd = -1};
    if (!address_parse(&plan.address, url, options, &session->why))
        return false;
    uint32_t default_ms = plan.address.timeout_s * 1000 ?: DEFAULT_TIMEOUT_MS;
    options->timeout_ms = MIN(options->timeout_ms ?: default_ms, INT_MAX);
    options->flags |= plan.address.no_reconnect ? LANEWAY_NO_RECONNECT : 0;
    plan.options = *options;
    plan.step_timeout_ms = options->timeout_ms;
    if (options->session_id)
        memcpy(plan.session_id, options->session_id, sizeof(plan.session_id));
    else
        uuid_generate_random(plan.session_id);
    struct link *link = address_read_keys(&plan.address, &plan.keys, &session->why)
                            ? await_owner(&plan, &session->why)
                            : NULL;
    explicit_bzero(&plan.keys, sizeof(plan.keys));
    if (!link)
        return false;
    session_take_link(session, link);
    arena_open(&session->arena, &link->region);
    session->lane = plan.address.lane;
    session->fallback = link->fallback;
    memcpy(session->subsystem_nqn, link->controller.subsystem_nqn, sizeof(session->subsystem_nqn));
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

    if (take_options(&session->options, options, &session->why) && make_requests(session) &&
        open_first_link(session, url)) {
        *result = session;
        return 0;
    }
    int error = session->error = report(&session->why);
    laneway_close(session);
    return error;
}

int session_error(const struct laneway *session)
{
    return report(&session->why);
}

void laneway_close(struct laneway *session)
{
    if (!session)
        return;
    if (session->finished_writes > session->flushed_writes && !session->error && !session->redial &&
        session->link->ops->flush)
        session->link->ops->flush(session->link);
    session_disconnect(session, true);
    link_free(session->link);
    arena_close(&session->arena);
    descriptor_close(session);
    free(session->requests);
    free(session->reaped);
    free(session);
}

int laneway_get_info(const struct laneway *session, struct laneway_info *info)
{
    if (info->size < sizeof(info->size))
        return REPORT(-EINVAL, "set info.size to sizeof(struct laneway_info)");
    const struct namespace_info *volume = &session->link->volume;
    struct laneway_info known = {.size = info->size,
                                 .volume_bytes = volume->block_count << volume->block_shift,
                                 .block_bytes = 1U << volume->block_shift,
                                 .nsid = volume->nsid,
                                 .read_only = volume->read_only,
                                 .tenant = session->link->controller.tenant,
                                 .path = path_name(session->link->path),
                                 .subsystem_nqn = session->subsystem_nqn,
                                 .fallback_reason = session->fallback.text,
                                 .reconnects = session->reconnect_count};
    memcpy(known.uuid, volume->uuid, sizeof(known.uuid));
    memset(info, 0, known.size);
    memcpy(info, &known, MIN(known.size, sizeof(known)));
    return 0;
}

int laneway_get_times(struct laneway *session, struct laneway_times *times)
{
    if (times->size < sizeof(times->size))
        return REPORT(-EINVAL, "set times.size to sizeof(struct laneway_times)");
    if (session->redial)
        session_try_resuming(session);
    struct command_times sums;
    bool connected = !session->error && !session->redial;
    int status = connected ? session->link->ops->read_times(session->link, &sums) : -1;
    if (status > 0)
        return REPORT(-EOPNOTSUPP, "the target does not say where its time goes");
    if (status < 0) {
        if (connected)
            session_lose_link(session);
        descriptor_update(session);
        return session->error ? session_error(session)
                              : REPORT(-EAGAIN, "the session is reconnecting");
    }
    struct laneway_times known = {times->size, sums.count, sums.queue_ns, sums.device_ns};
    memset(times, 0, known.size);
    memcpy(times, &known, MIN(known.size, sizeof(known)));
    return 0;
}

void *laneway_alloc(struct laneway *session, size_t bytes)
{
    void *buffer = session ? arena_alloc(&session->arena, bytes) : NULL;
    if (buffer || posix_memalign(&buffer, NVME_PAGE_BYTES, bytes) == 0)
        return buffer;
    failure_set(&last_failure, -ENOMEM, "no memory for a buffer of %zu bytes", bytes);
    return NULL;
}

void laneway_free(struct laneway *session, void *buffer)
{
    if (!session || !arena_free(&session->arena, buffer))
        free(buffer);
}
