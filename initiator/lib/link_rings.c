/* A link whose commands go through a region's rings: the direct and mediated paths. */
#include <string.h>
#include <unistd.h>

#include "initiator/lib/link.h"

static bool may_sleep(struct link *link, const struct lane_wait waits[LANE_COUNT])
{
    return !waits[LANE_LATENCY].for_output && !waits[LANE_THROUGHPUT].for_output &&
           region_expect(&link->region);
}

/* One socket wakes both lanes. */
static struct pollfd descriptor(const struct link *link, enum lane lane, struct lane_wait wait)
{
    (void)wait;
    return (struct pollfd){lane == LANE_LATENCY ? link->region.socket_fd : -1, POLLIN, 0};
}

static bool check_target(struct link *link)
{
    return region_check_target(&link->region, &link->why);
}

static int read_times(struct link *link, struct command_times *sums)
{
    memcpy(sums, &header_of(&link->region)->times, sizeof(*sums));
    return NVME_SUCCESS;
}

/* Keeps the rings moving, and drops what they complete. False if the link has failed. */
static bool await_ring(struct link *link, uint64_t deadline_ns)
{
    uint64_t now_ns = monotonic_ns();
    struct pollfd wait = {link->region.socket_fd, POLLIN, 0};
    if (now_ns < deadline_ns && region_expect(&link->region))
        transport_wait(&wait, 1, link_in_vm(link) ? VM_POLL_INTERVAL_NS : deadline_ns - now_ns);
    bool healthy = now_ns < deadline_ns && check_target(link);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct queue *queue = link->queues[lane];
        healthy &= ring_receive(queue, SIZE_MAX);
        LIST_EACH (command, &queue->finished, struct command, link)
            queue_free_command(queue, command);
    }
    return healthy;
}

static void flush(struct link *link)
{
    struct queue *queue = link->queues[LANE_LATENCY];
    uint64_t deadline_ns = monotonic_ns() + link->plan.options.timeout_ms * NS_PER_MS;
    if (link->pid != getpid()) /* the rings are the parent's */
        return;
    LIST_EACH (command, &queue->unsent, struct command, link)
        queue_free_command(queue, command);
    struct command *command;
    while (!(command = queue_take_command(queue))) {
        if (!await_ring(link, deadline_ns))
            return;
    }
    command->entry = (struct nvme_command){.opcode = NVME_IO_FLUSH, .nsid = link->volume.nsid};
    queue_start_command(queue, command, CID_UNWINDOWED);
    bool healthy = ring_send(queue, SIZE_MAX);
    while (healthy && command->state == COMMAND_SENT)
        healthy = await_ring(link, deadline_ns);
}

static const struct link_ops ring_ops = {.send = ring_send,
                                         .receive = ring_receive,
                                         .may_sleep = may_sleep,
                                         .descriptor = descriptor,
                                         .check_target = check_target,
                                         .read_times = read_times,
                                         .flush = flush};

bool link_open_rings(struct link *link, const struct broker_reply *reply)
{
    struct controller *controller = &link->controller;
    link->ops = &ring_ops;
    link->pid = getpid();
    controller->max_queue_entries = RING_ENTRIES;
    controller->max_transfer_bytes = MAX_RING_TRANSFER_BYTES;
    controller->optional_commands = NVME_ONCS_WRITE_ZEROES | NVME_ONCS_DATASET_MANAGEMENT;
    controller->tenant = reply->tenant;
    controller->fences = controller->fuses = true;
    /* The target lowers the latency ring to the tenant's lane, so it is the default's place. */
    controller->tenant_lane = LANE_LATENCY;
    memcpy(controller->subsystem_nqn, reply->text, NVME_NQN_MAX_BYTES);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct queue *queue = queue_create(&controller->settings, RING_ENTRIES);
        if (!queue)
            return false;
        link_add_queue(link, lane, queue);
    }
    return true;
}
