#include "dpdk_app/nvme/attachments.h"

#include "dpdk_app/nvme/controller.h"

#define INTERVAL_NS (250 * NS_PER_MS)
#define LEAST_INTERVAL_NS (10 * NS_PER_MS)

static uint64_t looked_ns;
static bool changed;

void attachments_changed(void)
{
    changed = true;
}

static void add_tenant(unsigned *known, unsigned another)
{
    *known = latency_tenant_is_other(*known, another) ? SEVERAL_TENANTS : another;
}

static void note_subsystem(const struct subsystem *subsystem, unsigned on_cores[MAX_CORES])
{
    unsigned attached = 0;
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        const struct tenant *tenant = controller->tenant;
        if (!tenant || tenant->lane != LANE_LATENCY)
            continue;
        LIST_EACH (queue, &controller->io_queues, struct nvme_queue, link) {
            add_tenant(&on_cores[queue->io.home->index], tenant->number);
            add_tenant(&attached, tenant->number);
        }
    }
    if (!attached)
        return;
    EACH_NAMESPACE (entry, subsystem) {
        if (entry->volume->device)
            add_tenant(&entry->volume->device->found_latency_tenant, attached);
    }
}

static bool look(struct poller *poller, struct core *core)
{
    poller->expecting = changed;
    if (core->now_ns - looked_ns < (changed ? LEAST_INTERVAL_NS : INTERVAL_NS))
        return false;
    looked_ns = core->now_ns;
    changed = false;
    unsigned on_cores[MAX_CORES] = {0};
    LIST_EACH (subsystem, &subsystems, struct subsystem, link)
        note_subsystem(subsystem, on_cores);
    for (unsigned i = 1; i < core_count; i++)
        dispatchers[i]->scheduler.latency_tenant = on_cores[i];
    LIST_EACH (device, &devices, struct device, link) {
        device->load.latency_tenant = device->found_latency_tenant;
        device->found_latency_tenant = 0;
    }
    return false;
}

void attachments_start(void)
{
    static struct poller poller = {.poll = look};
    looked_ns = 0;
    changed = false;
    core_add_poller(CONTROL_CORE, &poller);
}
