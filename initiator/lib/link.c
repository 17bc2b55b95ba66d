/* Choosing a path, and opening queues there. */
#include "initiator/lib/link.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool sends_keep_alives(const struct link *link)
{
    return transport_is_kernel && !(link->plan.options.flags & LANEWAY_NO_RECONNECT);
}

static struct controller new_controller(struct link *link)
{
    uint32_t flags = link->plan.options.flags;
    return (struct controller){
        .settings = {.address = &link->plan.address,
                     .workspace = &link->workspace,
                     .why = &link->why,
                     .timeout_ms = link->plan.step_timeout_ms,
                     .digests = (flags & LANEWAY_HEADER_DIGEST ? PDU_HEADER_DIGEST : 0) |
                                (flags & LANEWAY_DATA_DIGEST ? PDU_DATA_DIGEST : 0)},
        .session_id = link->plan.session_id,
        .keep_alive_ms = sends_keep_alives(link) ? KEEP_ALIVE_MS : 0};
}

static void add_queue(struct link *link, enum lane lane, struct queue *queue)
{
    queue->region = link->region.bytes ? &link->region : NULL;
    queue->lane = lane;
    queue->heard = false;
    link->queues[lane] = queue;
}

static bool open_sockets(struct link *link)
{
    const struct laneway_options *options = &link->plan.options;
    struct controller *controller = &link->controller;
    unsigned count =
        controller_ask_for_queues(controller, options->flags & LANEWAY_STOCK ? 1 : LANE_COUNT);
    for (unsigned qid = 1; qid <= count; qid++) {
        enum lane lane = LANE_COUNT - qid;
        struct queue *queue = controller_open_queue(controller, qid, options->queue_depth);
        if (!queue)
            return false;
        add_queue(link, lane, queue);
        if (lane == LANE_LATENCY)
            transport_mark(queue->fd, lane);
    }
    controller->settings.timeout_ms = controller->admin->timeout_ms = options->timeout_ms;
    return count > 0 && (!sends_keep_alives(link) ||
                         (link->keeper = keep_alive_start(controller, link->queues)) ||
                         FAIL(&link->why, -EAGAIN, "cannot start a thread for keep-alives"));
}

static bool open_tcp(struct link *link)
{
    const struct address *address = &link->plan.address;
    struct controller *controller = &link->controller;
    link->path = PATH_TCP;
    *controller = new_controller(link);
    controller->settings.keys = &link->plan.keys;
    char resolved[NVME_NQN_FIELD_BYTES];
    bool is_nqn = strncmp(address->name, "nqn.", 4) == 0;
    return (is_nqn || discovery_resolve(&controller->settings, resolved)) &&
           controller_open(controller, is_nqn ? address->name : resolved,
                           !(link->plan.options.flags & LANEWAY_STOCK)) &&
           controller_find_namespace(controller, address->nsid, &link->volume) &&
           open_sockets(link);
}

static bool open_shared(struct link *link, const char *nqn)
{
    struct region_header *header = header_of(&link->region);
    memcpy(link->token, header->session.token, sizeof(link->token));
    header->session.locked = link->plan.options.without & LANEWAY_LOCK_FREE_SLOTS;
    link->controller.token = link->token;
    if (!controller_open(&link->controller, nqn, true))
        return false;
    /* Another target might admit any host, and would find no data behind our commands. */
    if (memcmp(link->token, header->session.token, sizeof(link->token)) == 0)
        return FAIL(&link->why, -EACCES, "the target at that address does not have the region");
    return open_sockets(link);
}

static bool open_rings(struct link *link, const struct broker_reply *reply)
{
    struct controller *controller = &link->controller;
    controller->max_queue_entries = RING_ENTRIES;
    controller->max_transfer_bytes = MAX_RING_TRANSFER_BYTES;
    controller->optional_commands = NVME_ONCS_WRITE_ZEROES | NVME_ONCS_DATASET_MANAGEMENT;
    controller->tenant = reply->tenant;
    controller->fences = true;
    /* The target lowers the latency ring to the tenant's lane, so it is the default's place. */
    controller->tenant_lane = LANE_LATENCY;
    memcpy(controller->subsystem_nqn, reply->text, NVME_NQN_MAX_BYTES);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct queue *queue = queue_create(&controller->settings, RING_ENTRIES);
        if (!queue)
            return false;
        add_queue(link, lane, queue);
    }
    return true;
}

/* Sets the link's `fallback` if it fails. */
static bool open_local(struct link *link)
{
    const struct link_plan *plan = &link->plan;
    struct region *region = &link->region;
    enum path path = plan->address.path;
    struct broker_reply reply;
    if (plan->options.flags & ~LANEWAY_NO_RECONNECT)
        return FAIL(&link->fallback, -EINVAL, "stock mode and digests are for TCP alone");
    struct region_wish wish = {&plan->address, plan->options.buffer_bytes, plan->step_timeout_ms,
                               plan->session_id, plan->memory_fd};
    if (!broker_attach(&wish, region, &reply))
        return FAIL(&link->fallback,
                    plan->returning && reply.not_here ? -ECONNREFUSED : reply.error,
                    "no %s path: %s", path == PATH_AUTO ? "local" : path_name(path), reply.text);
    region->block_bytes = 1U << reply.block_shift;
    region->without = plan->options.without;
    link->path = (enum path)region->path;
    link->volume =
        (struct namespace_info){reply.nsid, reply.block_shift, reply.block_count, reply.read_only};
    memcpy(link->volume.uuid, reply.granted.uuid, sizeof(link->volume.uuid));
    link->controller = new_controller(link);
    if (region->path == LOCAL_SHARED ? open_shared(link, reply.text) : open_rings(link, &reply))
        return true;
    failure_set(&link->fallback, link->why.code, "no %s path: %.700s", path_name(region->path),
                link->why.text);
    link_close(link, false);
    return false;
}

bool link_is_refusal(const struct failure *why)
{
    return why->code == -EACCES || why->code == -EPERM || why->code == -ESTALE;
}

static bool open_path(struct link *link)
{
    const struct link_plan *plan = &link->plan;
    enum path path = plan->address.path;
    if (path != PATH_TCP && open_local(link))
        return true;
    /* A target listens before its agent answers. A guest's device does not outlive its target. */
    bool awaits_agent = plan->returning && !plan->from_vm && !link_is_refusal(&link->fallback);
    if (path == PATH_TCP || (path == PATH_AUTO && !awaits_agent))
        return open_tcp(link);
    link->why = link->fallback;
    return false;
}

struct link *link_open(const struct link_plan *plan, struct failure *why)
{
    struct link *link = calloc(1, sizeof(*link));
    if (!link) {
        failure_set(why, -ENOMEM, "no memory for a connection");
        return NULL;
    }
    link->plan = *plan;
    if (open_path(link))
        return link;
    *why = link->why;
    link_free(link);
    return NULL;
}

void link_close(struct link *link, bool orderly)
{
    orderly = keep_alive_stop(link->keeper, orderly);
    link->keeper = NULL;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        queue_close(link->queues[lane]);
        link->queues[lane] = NULL;
    }
    controller_close(&link->controller, orderly);
    region_close(&link->region);
}

void link_free(struct link *link)
{
    if (!link)
        return;
    link_close(link, false);
    explicit_bzero(&link->plan.keys, sizeof(link->plan.keys));
    free(link);
}
