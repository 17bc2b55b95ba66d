/* A link whose commands go over NVMe/TCP. On the shared path, their data lies in a region. */
#include <errno.h>
#include <string.h>

#include "initiator/lib/link.h"

static bool may_sleep(struct link *link, const struct lane_wait waits[LANE_COUNT])
{
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        if (waits[lane].for_input && queue_has_input(link->queues[lane]))
            return false;
    }
    return true;
}

static struct pollfd descriptor(const struct link *link, enum lane lane, struct lane_wait wait)
{
    return (struct pollfd){wait.for_input && link->queues[lane] ? link->queues[lane]->fd : -1,
                           POLLIN | (wait.for_output ? POLLOUT : 0), 0};
}

static int read_times(struct link *link, struct command_times *sums)
{
    if (!link->controller.tenant)
        return NVME_INVALID_LOG_PAGE;
    struct nvme_command entry = {.opcode = NVME_ADMIN_GET_LOG_PAGE,
                                 .cdw10 = (sizeof(*sums) / 4 - 1) << 16 | EXTENSION_TIMES_LOG};
    return link->keeper ? keep_alive_execute(link->keeper, entry, sums, sizeof(*sums))
                        : queue_execute(link->controller.admin, entry, sums, sizeof(*sums), NULL);
}

/* Its sockets show a loss as they are read, and the controller's shutdown flushes. */
static const struct link_ops tcp_ops = {.send = queue_send,
                                        .receive = queue_receive,
                                        .may_sleep = may_sleep,
                                        .descriptor = descriptor,
                                        .read_times = read_times};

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
        link_add_queue(link, lane, queue);
        if (lane == LANE_LATENCY)
            transport_mark(queue->fd, lane);
    }
    controller->settings.timeout_ms = controller->admin->timeout_ms = options->timeout_ms;
    return count > 0 && (!controller->keep_alive_ms ||
                         (link->keeper = keep_alive_start(controller, link->queues)) ||
                         FAIL(&link->why, -EAGAIN, "cannot start a thread for keep-alives"));
}

void link_learn_places(struct link *link)
{
    struct queue_settings settings = link->controller.settings;
    settings.keys = &link->plan.keys;
    discovery_add_places(&settings, link->controller.subsystem_nqn, &link->plan.address.places);
}

bool link_open_tcp(struct link *link)
{
    const struct address *address = &link->plan.address;
    struct controller *controller = &link->controller;
    link->ops = &tcp_ops;
    controller->settings.keys = &link->plan.keys;
    char resolved[NVME_NQN_FIELD_BYTES];
    bool is_nqn = strncmp(address->name, "nqn.", 4) == 0;
    if (!(is_nqn || discovery_resolve(&controller->settings, resolved)) ||
        !controller_open(controller, is_nqn ? address->name : resolved,
                         !(link->plan.options.flags & LANEWAY_STOCK)) ||
        !controller_find_namespace(controller, address->nsid, &link->volume))
        return false;
    if (controller->reports_ana)
        link_learn_places(link);
    return controller_check_path(controller, &link->volume) && open_sockets(link);
}

bool link_open_shared(struct link *link, const char *nqn)
{
    struct region_header *header = header_of(&link->region);
    memcpy(link->token, header->session.token, sizeof(link->token));
    header->session.locked = link->plan.options.without & LANEWAY_LOCK_FREE_SLOTS;
    link->ops = &tcp_ops;
    link->controller.token = link->token;
    if (!controller_open(&link->controller, nqn, true))
        return false;
    /* Another target might admit any host, and would find no data behind our commands. */
    if (memcmp(link->token, header->session.token, sizeof(link->token)) == 0)
        return FAIL(&link->why, -EACCES, "the target at that address does not have the region");
    return open_sockets(link);
}
