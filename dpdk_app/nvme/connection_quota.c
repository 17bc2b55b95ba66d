#include "dpdk_app/nvme/connection_quota.h"

#include "dpdk_app/runtime/core.h"
#include "dpdk_app/runtime/descriptors.h"
#include "dpdk_app/runtime/log.h"

enum {
    /* A quarter of the descriptors stay for volumes, local sessions and RPC. */
    DESCRIPTOR_QUARTERS = 3,
    /* Tenants never get the last sixteenth, in which newcomers can say who they are. */
    HANDSHAKE_DIVISOR = 16,
    /* A tenant stops growing at this many times what is still free, so it never takes the last. */
    MAX_HELD_PER_FREE = 4,
    /* Linux asks for the queues that it will connect. SPDK asks for this many, and uses a few. */
    ASKS_FOR_ALL_COUNT = 1024,
};

static unsigned taken_count;

unsigned quota_capacity(void)
{
    return MIN(descriptors_limit() / 4 * DESCRIPTOR_QUARTERS, MAX_CONNECTIONS);
}

static bool is_counted(const struct tenant *tenant, const struct nvme_queue *queue)
{
    return tenant && queue->listener;
}

bool quota_admits(const struct tenant *tenant, struct nvme_queue *queue)
{
    if (!is_counted(tenant, queue))
        return true;
    unsigned capacity = quota_capacity(), shared_count = capacity - capacity / HANDSHAKE_DIVISOR;
    unsigned free_count = shared_count - MIN(taken_count, shared_count);
    queue->over_quota = tenant->connection_count >= MAX_HELD_PER_FREE * free_count;
    if (queue->over_quota)
        log_line("refused %s: tenant \"%s\" has %u connections, and the %u that are free are kept "
                 "for tenants with fewer",
                 queue->peer, tenant->name, tenant->connection_count, free_count);
    return !queue->over_quota;
}

void quota_take(struct tenant *tenant, const struct nvme_queue *queue)
{
    if (is_counted(tenant, queue)) {
        tenant->connection_count++;
        taken_count++;
    }
}

void quota_give_back(struct tenant *tenant, const struct nvme_queue *queue)
{
    if (is_counted(tenant, queue)) {
        tenant->connection_count--;
        taken_count--;
    }
}

/* Hosts that start together all ask before any connects. */
static unsigned promised_count(void)
{
    unsigned count = 0;
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
            if (CONTROL_CORE->now_ns < controller->features.promised_until_ns)
                count += controller->features.promised_queue_count;
        }
    }
    return count;
}

static unsigned queues_on_offer(void)
{
    static const struct {
        unsigned below_eighths, queue_count;
    } steps[] = {{2, MAX_IO_QUEUES}, {4, 16}, {5, 4}};
    unsigned used_count = taken_count + promised_count(), capacity = quota_capacity();
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
        if (used_count < capacity * steps[i].below_eighths / 8)
            return steps[i].queue_count;
    }
    return LANE_COUNT;
}

unsigned quota_promise_queues(struct controller *controller, unsigned asked_count)
{
    struct controller_features *features = &controller->features;
    features->promised_queue_count = 0;
    unsigned allowed_count = MIN(asked_count, controller_queue_limit(controller));
    unsigned offered_count = MIN(allowed_count, queues_on_offer());
    if (offered_count < allowed_count)
        log_line("allotted %s %u I/O queues, not %u: the target is filling up",
                 controller->admin->peer, offered_count, allowed_count);
    if (asked_count < ASKS_FOR_ALL_COUNT)
        features->promised_queue_count = offered_count;
    features->promised_until_ns = CONTROL_CORE->now_ns + HANDSHAKE_TIMEOUT_NS;
    return offered_count;
}
