/* Choosing a session's path, and opening its queues there. */
#include <errno.h>
#include <string.h>

#include "initiator/lib/session.h"

static struct queue_settings settings_of(struct laneway *session)
{
    uint32_t flags = session->options.flags;
    return (struct queue_settings){.address = &session->address,
                                   .workspace = &session->workspace,
                                   .why = &session->why,
                                   .timeout_ms = session->options.timeout_ms,
                                   .digests =
                                       (flags & LANEWAY_HEADER_DIGEST ? PDU_HEADER_DIGEST : 0) |
                                       (flags & LANEWAY_DATA_DIGEST ? PDU_DATA_DIGEST : 0)};
}

static void add_channel(struct laneway *session, enum lane lane, struct queue *queue)
{
    queue->region = session->region.bytes ? &session->region : NULL;
    queue->lane = lane;
    session->channels[lane].queue = queue;
}

static bool open_sockets(struct laneway *session)
{
    unsigned count = controller_ask_for_queues(
        &session->controller, session->options.flags & LANEWAY_STOCK ? 1 : LANE_COUNT);
    for (unsigned qid = 1; qid <= count; qid++) {
        enum lane lane = LANE_COUNT - qid;
        struct queue *queue =
            controller_open_queue(&session->controller, qid, session->options.queue_depth);
        if (!queue)
            return false;
        add_channel(session, lane, queue);
        if (lane == LANE_LATENCY)
            transport_mark(queue->fd, lane);
    }
    return count > 0;
}

static bool open_tcp(struct laneway *session)
{
    struct controller *controller = &session->controller;
    *controller = (struct controller){settings_of(session)};
    controller->settings.keys = &session->keys;
    char resolved[NVME_NQN_FIELD_BYTES];
    bool is_nqn = strncmp(session->address.name, "nqn.", 4) == 0;
    return (is_nqn || discovery_resolve(&controller->settings, resolved)) &&
           controller_open(controller, is_nqn ? session->address.name : resolved,
                           !(session->options.flags & LANEWAY_STOCK)) &&
           controller_find_namespace(controller, session->address.nsid, &session->volume) &&
           open_sockets(session);
}

static bool open_shared(struct laneway *session, const char *nqn)
{
    struct region_header *header = header_of(&session->region);
    memcpy(session->token, header->session.token, sizeof(session->token));
    header->session.locked = session->options.without & LANEWAY_LOCK_FREE_SLOTS;
    session->controller = (struct controller){settings_of(session), session->token};
    if (!controller_open(&session->controller, nqn, true))
        return false;
    /* Another target might admit any host, and would find no data behind our commands. */
    if (memcmp(session->token, header->session.token, sizeof(session->token)) == 0)
        return FAIL(&session->why, -EACCES, "the target at that address does not have the region");
    return open_sockets(session);
}

static bool open_rings(struct laneway *session, const struct broker_reply *reply)
{
    /* The target lowers the latency ring to the tenant's lane, so it is the default's place. */
    session->controller = (struct controller){.settings = settings_of(session),
                                              .max_queue_entries = RING_ENTRIES,
                                              .max_transfer_bytes = MAX_RING_TRANSFER_BYTES,
                                              .optional_commands = NVME_ONCS_WRITE_ZEROES |
                                                                   NVME_ONCS_DATASET_MANAGEMENT,
                                              .tenant = reply->tenant,
                                              .tenant_lane = LANE_LATENCY};
    memcpy(session->controller.subsystem_nqn, reply->text, NVME_NQN_MAX_BYTES);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct queue *queue = queue_create(&session->controller.settings, RING_ENTRIES);
        if (!queue)
            return false;
        add_channel(session, lane, queue);
    }
    return true;
}

/* Sets the session's `fallback` if it fails. */
static bool open_local(struct laneway *session)
{
    struct region *region = &session->region;
    enum path path = session->address.path;
    struct broker_reply reply;
    if (session->options.flags)
        return FAIL(&session->fallback, -EINVAL, "stock mode and digests are for TCP alone");
    if (!broker_attach(&session->address, &session->options, region, &reply))
        return FAIL(&session->fallback, reply.error, "no %s path: %s",
                    path == PATH_AUTO ? "local" : path_name(path), reply.text);
    region->block_bytes = 1U << reply.block_shift;
    region->without = session->options.without;
    session->volume =
        (struct namespace_info){reply.nsid, reply.block_shift, reply.block_count, reply.read_only};
    if (region->path == LOCAL_SHARED ? open_shared(session, reply.text)
                                     : open_rings(session, &reply))
        return true;
    failure_set(&session->fallback, session->why.code, "no %s path: %.700s",
                path_name(region->path), session->why.text);
    controller_close(&session->controller, false);
    session_disconnect(session, false);
    region_close(region);
    return false;
}

bool session_open_path(struct laneway *session)
{
    enum path path = session->address.path;
    if (path != PATH_TCP && open_local(session))
        return true;
    if (path >= PATH_TCP)
        return open_tcp(session);
    session->why = session->fallback;
    return false;
}

void session_disconnect(struct laneway *session, bool keep_buffers)
{
    descriptor_forget(session);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct channel *channel = &session->channels[lane];
        queue_close(channel->queue);
        channel->queue = NULL;
        channel->request_count = 0;
    }
    controller_close(&session->controller, !session->error);
    region_leave(&session->region, keep_buffers);
}
