/* Get Log Page. */
#include "dpdk_app/nvme/ana.h"
#include "dpdk_app/nvme/commands.h"
#include "dpdk_app/nvme/events.h"
#include "dpdk_app/nvme/log_view.h"
#include "dpdk_app/nvme/text_field.h"

enum {
    CDW10_RETAIN_EVENT = 1 << 15,
    CDW10_ONLY_GROUPS = 1 << 8,
    ERROR_LOG_BYTES = 64,
    NOTICE_LOG_BYTES = 64,
    SMALL_LOG_BYTES = 512,
    HEALTH_UNIT_BYTES = 512 * 1000,
    EFFECT_SUPPORTED = 1,
    EFFECT_CHANGES_BLOCKS = 2,
    EFFECTS_IO_OFFSET = 1024,
};

static void put_count(const struct view *view, uint64_t offset, uint64_t count)
{
    view_put(view, offset, &count, sizeof(count));
}

/* Each of these returns the page's length. */

static uint64_t health_log(const struct view *view, const struct subsystem *subsystem,
                           const struct namespace_entry *only)
{
    uint64_t totals[IO_COUNTER_COUNT] = {0};
    EACH_NAMESPACE (entry, subsystem) {
        for (unsigned core = 0; core < core_count && (!only || entry == only); core++)
            io_counters_add(totals, &entry->volume->on_core[core].counters);
    }
    const uint16_t temperature_kelvin =
        298; /* it has no sensor, and tools show 0 as -273 degrees */
    view_put(view, 1, &temperature_kelvin, sizeof(temperature_kelvin));
    const uint8_t full_spare_percent = 100;
    view_put(view, 3, &full_spare_percent, 1);
    put_count(view, 32, howmany(totals[COUNT_READ_BYTES], HEALTH_UNIT_BYTES));
    put_count(view, 48, howmany(totals[COUNT_WRITTEN_BYTES], HEALTH_UNIT_BYTES));
    put_count(view, 64, totals[COUNT_READS]);
    put_count(view, 80, totals[COUNT_WRITES]);
    put_count(view, 160, totals[COUNT_MEDIA_ERRORS]);
    return SMALL_LOG_BYTES;
}

static uint64_t firmware_log(const struct view *view)
{
    char revision[8];
    TEXT_FIELD(revision, LANEWAY_VERSION);
    put_count(view, 0, 1); /* the active slot */
    view_put(view, 8, revision, sizeof(revision));
    return SMALL_LOG_BYTES;
}

static uint64_t changed_namespaces_log(const struct view *view, const uint64_t *changed)
{
    uint64_t offset = 0;
    for (uint32_t nsid = 1; nsid <= MAX_NSID; nsid++) {
        if (changed[nsid / 64] >> nsid % 64 & 1) {
            view_put(view, offset, &nsid, sizeof(nsid));
            offset += sizeof(nsid);
        }
    }
    return NVME_PAGE_BYTES;
}

static uint64_t command_effects_log(const struct view *view)
{
    for (size_t opcode = 0; opcode <= UINT8_MAX; opcode++) {
        uint32_t admin = admin_commands[opcode].parse ? EFFECT_SUPPORTED : 0;
        uint32_t io = io_commands[opcode].parse ? EFFECT_SUPPORTED : 0;
        if (io_commands[opcode].lock == RANGE_LOCK_WRITE)
            io |= EFFECT_CHANGES_BLOCKS;
        view_put(view, opcode * sizeof(admin), &admin, sizeof(admin));
        view_put(view, EFFECTS_IO_OFFSET + opcode * sizeof(io), &io, sizeof(io));
    }
    return NVME_PAGE_BYTES;
}

static uint64_t times_log(const struct view *view, const struct controller *controller)
{
    struct command_times sums = {0};
    LIST_EACH (queue, &controller->io_queues, struct nvme_queue, link) {
        sums.count += queue->io.times.count;
        sums.queue_ns += queue->io.times.queue_ns;
        sums.device_ns += queue->io.times.device_ns;
    }
    view_put(view, 0, &sums, sizeof(sums));
    return sizeof(sums);
}

static uint64_t notice_log(const struct view *view, struct controller *controller)
{
    struct nvme_reservation_notice notice = controller_take_notice(controller);
    view_put(view, 0, &notice, sizeof(notice));
    return NOTICE_LOG_BYTES;
}

static uint64_t write_page(const struct view *view, const struct request *request, uint8_t page)
{
    struct controller *controller = controller_of(request);
    if (controller_is_discovery(controller))
        return page == NVME_LOG_DISCOVERY ? discovery_log(view, nvme_queue_of(request)) : 0;
    switch (page) {
    case NVME_LOG_ERRORS:
        return ERROR_LOG_BYTES; /* no status sets the More bit, so it has no entries */
    case NVME_LOG_HEALTH:
        return health_log(view, controller->subsystem,
                          subsystem_namespace(controller->subsystem, request->command.nsid));
    case NVME_LOG_FIRMWARE:
        return firmware_log(view);
    case NVME_LOG_CHANGED_NAMESPACES:
        return changed_namespaces_log(view, controller->events.changed_namespaces);
    case NVME_LOG_COMMAND_EFFECTS:
        return command_effects_log(view);
    case NVME_LOG_ANA:
        if (!controller->subsystem->reports_ana)
            return 0;
        controller->admin->io.follows_paths = true;
        return ana_log(view, controller, request->command.cdw10 & CDW10_ONLY_GROUPS);
    case NVME_LOG_RESERVATIONS:
        return notice_log(view, controller);
    case EXTENSION_TIMES_LOG:
        return controller->features.extension ? times_log(view, controller) : 0;
    default:
        return 0;
    }
}

int log_page_execute(struct request *request)
{
    const struct nvme_command *command = &request->command;
    struct controller *controller = controller_of(request);
    uint8_t page = command->cdw10 & 0xff;
    if (command->cdw13 || command->cdw12 % 4)
        return REFUSE(NVME_INVALID_FIELD);
    if (page == NVME_LOG_HEALTH && command->nsid && command->nsid != NVME_NSID_ALL &&
        !subsystem_namespace(controller->subsystem, command->nsid))
        return REFUSE(NVME_INVALID_NAMESPACE);

    struct view view = {request_data(request), command->cdw12, request->data_bytes};
    memset(view.data, 0, view.bytes);
    uint64_t page_bytes = write_page(&view, request, page);
    if (!page_bytes)
        return REFUSE(NVME_INVALID_LOG_PAGE);
    if (view.offset > page_bytes)
        return REFUSE(NVME_INVALID_FIELD);

    if (!(command->cdw10 & CDW10_RETAIN_EVENT))
        controller_clear_event(controller, page);
    return NVME_SUCCESS;
}
