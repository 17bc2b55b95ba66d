/* Choosing a path. */
#include "initiator/lib/link.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A place that has died must not keep a session from the others for long. */
enum { STEP_AMONG_SEVERAL_MS = 1500 };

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

void link_add_queue(struct link *link, enum lane lane, struct queue *queue)
{
    queue->region = link->region.bytes ? &link->region : NULL;
    queue->lane = lane;
    queue->heard = false;
    link->queues[lane] = queue;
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
    struct region_request wanted = {&plan->address, plan->options.buffer_bytes,
                                    plan->step_timeout_ms, plan->session_id, plan->memory_fd};
    if (!broker_attach(&wanted, region, &reply))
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
    link->volume.has_one_owner = reply.granted.is_shared;
    if (region->path == LOCAL_SHARED ? link_open_shared(link, reply.text)
                                     : link_open_rings(link, &reply)) {
        if (reply.granted.is_shared && path == PATH_AUTO)
            link_learn_places(link);
        return true;
    }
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
    bool awaits_agent = plan->returning && !plan->from_vm && !link_is_refusal(&link->fallback) &&
                        link->fallback.code != -EREMOTE;
    if (path == PATH_TCP || (path == PATH_AUTO && !awaits_agent)) {
        link->path = PATH_TCP;
        link->controller = new_controller(link);
        return link_open_tcp(link);
    }
    link->why = link->fallback;
    return false;
}

static struct link *open_at(struct link_plan *plan, unsigned index, struct failure *why)
{
    struct link *link = calloc(1, sizeof(*link));
    if (!link) {
        failure_set(why, -ENOMEM, "no memory for a connection");
        return NULL;
    }
    link->plan = *plan;
    link->plan.place_index = index;
    link->plan.address.place = plan->address.places.at[index];
    link->plan.returning &= index == plan->local_index;
    if (plan->address.places.count > 1)
        link->plan.step_timeout_ms = MIN(plan->step_timeout_ms, STEP_AMONG_SEVERAL_MS);
    if (open_path(link))
        return link;
    plan->address.places = link->plan.address.places;
    *why = link->why;
    link_free(link);
    return NULL;
}

/* A target that is starting may not know the host yet, so it is a refusal only if all agree. */
struct link *link_open(struct link_plan *plan, struct failure *why)
{
    const struct places *places = &plan->address.places;
    uint32_t tried = 0;
    why->code = 0;
    for (unsigned step = 0; places->count && step < 2 * places->count; step++) {
        unsigned index = (plan->place_index + step) % places->count;
        if (tried >> index & 1)
            continue;
        tried |= 1U << index;
        struct failure cause = {-ETIMEDOUT, "the target does not answer"};
        uint64_t began_ns = monotonic_ns();
        bool is_shunned = places->count > 1 && began_ns < plan->shunned_until_ns[index];
        struct link *link = is_shunned ? NULL : open_at(plan, index, &cause);
        if (link)
            return link;
        if (!is_shunned && cause.code == -ETIMEDOUT)
            plan->shunned_until_ns[index] = monotonic_ns() + 2 * (monotonic_ns() - began_ns);
        if (!why->code || (link_is_refusal(why) && !link_is_refusal(&cause)) ||
            cause.code == -EREMOTE)
            *why = cause;
    }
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
