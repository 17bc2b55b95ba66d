#include "initiator/lib/controller.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include "common/nvme_pages.h"

enum {
    ADMIN_ENTRIES = 32,
    MAX_COMMAND_BYTES = 1 * MIB,
    MAX_CAPSULE_BYTES = 64 * KIB,
    READY_POLL_US = 500,
    CC_NORMAL_SHUTDOWN = 1 << 14,
};

bool controller_admin(struct controller *controller, const char *what, struct nvme_command entry,
                      void *data, uint32_t data_bytes, uint64_t *result)
{
    int status = queue_execute(controller->admin, entry, data, data_bytes, result);
    if (status > 0)
        failure_set(controller->settings.why, -EIO, "the target refused %s with status %#x", what,
                    status);
    return status == 0;
}

static bool explain_refused_connect(const struct controller *controller, int status, uint64_t where)
{
    struct failure *why = controller->settings.why;
    const char *host_nqn = controller->settings.address->host_nqn;
    bool about_subsystem =
        where >> 16 & 1 && (where & 0xffff) == offsetof(struct nvme_connect_data, subsystem_nqn);
    if (controller->token)
        return FAIL(why, -EACCES, "the target at that address did not take the region's token");
    if (status == NVME_CONNECT_INVALID_HOST)
        return FAIL(why, -EACCES,
                    "%s does not admit host %s; use a host NQN of a tenant that the volume lists, "
                    "and that has no policy; come from one of its addresses, or as one of its "
                    "tenant's users; and give psk_file if it must use TLS",
                    controller->subsystem_nqn, host_nqn);
    if (status == NVME_CONNECT_INVALID_PARAMETERS && about_subsystem)
        return FAIL(why, -ENOENT, "the target has no subsystem %s", controller->subsystem_nqn);
    if (status == NVME_CONNECT_CONTROLLER_BUSY)
        return FAIL(why, -ECONNREFUSED,
                    "%s is unavailable, or has no room for another host; `laneway status` on the "
                    "target says which",
                    controller->subsystem_nqn);
    return FAIL(why, -ECONNREFUSED, "%s refused Connect with status %#x", controller->subsystem_nqn,
                status);
}

static bool answer_demands(struct controller *controller, struct queue *queue, uint64_t result)
{
    struct failure *why = controller->settings.why;
    if (result & NVME_CONNECT_AUTHENTICATE_FOR_TLS)
        return FAIL(why, -EOPNOTSUPP,
                    "the target wants TLS with a key from DH-HMAC-CHAP; use psk_file");
    if (result & NVME_CONNECT_AUTHENTICATE)
        return controller_authenticate(controller, queue);
    /* Or an impostor would only have to not ask. Linux's target asks on the admin queue alone. */
    return !controller->settings.keys->controller.kind || queue != controller->admin ||
           strcmp(controller->subsystem_nqn, NVME_DISCOVERY_NQN) == 0 ||
           FAIL(why, -EACCES,
                "%s does not authenticate, so it cannot prove that it has the key in "
                "dhchap_ctrl_key_file",
                controller->subsystem_nqn);
}

static bool send_connect(struct controller *controller, struct queue *queue, uint16_t qid,
                         unsigned entries)
{
    const char *host_nqn =
        controller->token ? SHARED_HOST_NQN : controller->settings.address->host_nqn;
    struct nvme_connect_data data = {.cntlid = qid ? controller->cntlid : NVME_CNTLID_DYNAMIC};
    uuid_generate_sha1(data.host_id, *uuid_get_template("url"), host_nqn, strlen(host_nqn));
    if (controller->token)
        memcpy(data.host_id, controller->token, sizeof(data.host_id));
    memcpy(data.host_nqn, host_nqn, strlen(host_nqn));
    memcpy(data.subsystem_nqn, controller->subsystem_nqn, sizeof(data.subsystem_nqn));
    /* Free slots are counted by completions. */
    struct nvme_command entry = {.opcode = NVME_FABRICS,
                                 .fabrics_type = NVME_FABRICS_CONNECT,
                                 .connect = {.qid = qid,
                                             .last_entry = entries - 1,
                                             .attributes = NVME_CONNECT_NO_FLOW_CONTROL,
                                             .keep_alive_ms = qid ? 0 : controller->keep_alive_ms}};
    uint64_t result;
    int status = queue_execute(queue, entry, &data, sizeof(data), &result);
    if (status)
        return status > 0 && explain_refused_connect(controller, status, result);
    if (!qid)
        controller->cntlid = result & 0xffff;
    return controller->token || answer_demands(controller, queue, result);
}

static bool get_property(struct controller *controller, uint32_t offset, uint64_t *value)
{
    struct nvme_command entry = {
        .opcode = NVME_FABRICS,
        .fabrics_type = NVME_FABRICS_PROPERTY_GET,
        .property = {.wide = offset == NVME_PROPERTY_CAP, .offset = offset}};
    return controller_admin(controller, "Property Get", entry, NULL, 0, value);
}

/* Writes CC, and waits for a bit of CSTS. */
static bool configure(struct controller *controller, uint32_t value, uint32_t awaited_status)
{
    struct nvme_command entry = {.opcode = NVME_FABRICS,
                                 .fabrics_type = NVME_FABRICS_PROPERTY_SET,
                                 .property = {.offset = NVME_PROPERTY_CC, .value = value}};
    if (!controller_admin(controller, "Property Set", entry, NULL, 0, NULL))
        return false;
    uint64_t deadline_ns = monotonic_ns() + controller->settings.timeout_ms * NS_PER_MS;
    uint64_t status;
    while (get_property(controller, NVME_PROPERTY_CSTS, &status)) {
        if (status & awaited_status)
            return true;
        if ((status & NVME_CSTS_FATAL) || monotonic_ns() > deadline_ns)
            return FAIL(controller->settings.why, -EIO, "the controller did not become ready");
        usleep(READY_POLL_US);
    }
    return false;
}

static bool identify(struct controller *controller, uint8_t kind, uint32_t nsid, void *page)
{
    struct nvme_command entry = {.opcode = NVME_ADMIN_IDENTIFY, .nsid = nsid, .cdw10 = kind};
    return controller_admin(controller, "Identify", entry, page, NVME_PAGE_BYTES, NULL);
}

static bool enable_extension(struct controller *controller,
                             const struct nvme_identify_controller *page)
{
    struct nvme_command entry = {
        .opcode = NVME_ADMIN_SET_FEATURES, .cdw10 = EXTENSION_FEATURE, .cdw11 = EXTENSION_VERSION};
    controller->fences = controller->session_id;
    if (controller->fences)
        memcpy((uint8_t *)&entry + offsetof(struct nvme_command, cdw12), controller->session_id,
               SESSION_ID_BYTES);
    uint64_t tenant;
    if (!controller_admin(controller, "Set Features", entry, NULL, 0, &tenant))
        return false;
    controller->tenant = tenant & 0xff;
    if (page->extension_lane & TAG_LATENCY)
        controller->tenant_lane = LANE_LATENCY;
    return true;
}

static bool learn_limits(struct controller *controller, uint64_t capabilities, bool use_extension)
{
    struct nvme_identify_controller page;
    if (!identify(controller, NVME_CNS_CONTROLLER, 0, &page))
        return false;
    unsigned transfer_shift = 12 + (capabilities >> 48 & 0xf) + page.mdts;
    controller->max_transfer_bytes =
        page.mdts && transfer_shift < 20 ? 1U << transfer_shift : MAX_COMMAND_BYTES;
    if (controller->settings.digests & PDU_DATA_DIGEST) /* one PDU for each: see load_data */
        controller->max_transfer_bytes = MIN(controller->max_transfer_bytes, MAX_SLICE_BYTES);
    controller->max_queue_entries = MIN((capabilities & 0xffff) + 1, QUEUE_MAX_ENTRIES);
    if (page.maxcmd)
        controller->max_queue_entries = MIN(controller->max_queue_entries, page.maxcmd + 1U);
    uint64_t capsule_bytes = (uint64_t)page.ioccsz * 16;
    if (!page.icdoff && capsule_bytes > sizeof(struct nvme_command))
        controller->capsule_data_bytes =
            MIN(capsule_bytes - sizeof(struct nvme_command), MAX_CAPSULE_BYTES);
    controller->optional_commands = page.oncs;
    controller->has_write_cache = page.vwc & 1;
    controller->fuses =
        (page.fuses & NVME_FUSES_COMPARE_AND_WRITE) && controller->max_queue_entries > 2;
    controller->reports_ana = page.cmic & NVME_CMIC_ANA;
    controller->ana_group_count = page.nanagrpid;
    controller->tenant_lane = LANE_THROUGHPUT;

    if (page.extension_version < EXTENSION_VERSION ||
        memcmp(page.extension_magic, EXTENSION_MAGIC, sizeof(page.extension_magic)) != 0)
        return true;
    controller->is_laneway = true;
    memcpy(controller->boot_id, page.extension_boot_id, sizeof(controller->boot_id));
    return !use_extension || enable_extension(controller, &page);
}

/* A target may round it up. */
static bool learn_keep_alive(struct controller *controller)
{
    struct nvme_command entry = {.opcode = NVME_ADMIN_GET_FEATURES,
                                 .cdw10 = NVME_FEATURE_KEEP_ALIVE};
    uint64_t kept_ms;
    int status = queue_execute(controller->admin, entry, NULL, 0, &kept_ms);
    if (status == 0)
        controller->keep_alive_ms = MAX(controller->keep_alive_ms, (uint32_t)kept_ms);
    return status >= 0;
}

bool controller_open(struct controller *controller, const char *subsystem_nqn, bool use_extension)
{
    (void)snprintf(controller->subsystem_nqn, sizeof(controller->subsystem_nqn), "%s",
                   subsystem_nqn);
    controller->settings.subsystem_nqn = controller->subsystem_nqn;
    controller->admin = queue_open(&controller->settings, 1);
    uint64_t capabilities;
    return controller->admin && send_connect(controller, controller->admin, 0, ADMIN_ENTRIES) &&
           get_property(controller, NVME_PROPERTY_CAP, &capabilities) &&
           configure(controller, NVME_CC_ENABLE | NVME_CC_ENTRY_SIZES, NVME_CSTS_READY) &&
           learn_limits(controller, capabilities, use_extension) &&
           (!controller->keep_alive_ms || learn_keep_alive(controller));
}

void controller_close(struct controller *controller, bool orderly)
{
    if (controller->admin && orderly)
        (void)configure(controller, NVME_CC_ENABLE | NVME_CC_ENTRY_SIZES | CC_NORMAL_SHUTDOWN,
                        NVME_CSTS_SHUT_DOWN);
    queue_close(controller->admin);
    controller->admin = NULL;
}

/* Targets older than NVMe 1.3 have no descriptors. */
static bool learn_uuid(struct controller *controller, struct namespace_info *info)
{
    enum { HEADER_BYTES = 4 }; /* the type, the length, and two reserved */
    struct nvme_command entry = {
        .opcode = NVME_ADMIN_IDENTIFY, .nsid = info->nsid, .cdw10 = NVME_CNS_DESCRIPTORS};
    uint8_t page[NVME_PAGE_BYTES];
    int status = queue_execute(controller->admin, entry, page, sizeof(page), NULL);
    for (size_t at = 0;
         !status && at + HEADER_BYTES + sizeof(info->uuid) <= sizeof(page) && page[at];
         at += HEADER_BYTES + page[at + 1]) {
        if (page[at] == NVME_DESCRIPTOR_UUID)
            memcpy(info->uuid, page + at + HEADER_BYTES, sizeof(info->uuid));
    }
    return status >= 0;
}

bool controller_find_namespace(struct controller *controller, uint32_t nsid,
                               struct namespace_info *info)
{
    struct failure *why = controller->settings.why;
    const char *nqn = controller->subsystem_nqn;
    uint32_t active[NVME_PAGE_BYTES / sizeof(uint32_t)];
    if (!identify(controller, NVME_CNS_ACTIVE_NAMESPACES, nsid ? nsid - 1 : 0, active))
        return false;
    if (nsid && active[0] != nsid)
        return FAIL(why, -ENOENT, "%s has no namespace %u", nqn, nsid);
    if (!active[0])
        return FAIL(why, -ENOENT, "%s has no namespace", nqn);
    if (!nsid && active[1])
        return FAIL(why, -EINVAL, "%s has several namespaces; add ?nsid=%u or another to the URL",
                    nqn, active[0]);

    struct nvme_identify_namespace page;
    if (!identify(controller, NVME_CNS_NAMESPACE, active[0], &page))
        return false;
    unsigned format = (page.flbas & 0xf) | (page.flbas >> 1 & 0x30);
    *info = (struct namespace_info){active[0], page.lbaf[format].lbads, page.nsze,
                                    page.nsattr & NVME_NAMESPACE_WRITE_PROTECTED};
    if (page.lbaf[format].ms || info->block_shift < 9 || info->block_shift > 16 ||
        1U << info->block_shift > controller->max_transfer_bytes ||
        page.nsze > UINT64_MAX >> info->block_shift)
        return FAIL(why, -EOPNOTSUPP, "namespace %u has metadata or an unusable block format",
                    info->nsid);
    memcpy(info->nguid, page.nguid, sizeof(info->nguid));
    info->is_uncached = controller->is_laneway && (page.extension_traits & EXTENSION_UNCACHED);
    info->has_one_owner = controller->is_laneway && (page.extension_traits & EXTENSION_ONE_OWNER);
    info->ana_group = page.anagrpid;
    return learn_uuid(controller, info);
}

bool controller_check_path(struct controller *controller, const struct namespace_info *info)
{
    enum { CDW10_ONLY_GROUPS = 1 << 8, MAX_GROUPS = 1024 };
    struct NVME_PACKED {
        struct nvme_ana_header header;
        struct nvme_ana_group groups[MAX_GROUPS];
    } log;
    uint32_t count = MIN(controller->ana_group_count, (uint32_t)MAX_GROUPS);
    uint32_t bytes = sizeof(log.header) + count * sizeof(*log.groups);
    struct nvme_command entry = {.opcode = NVME_ADMIN_GET_LOG_PAGE,
                                 .nsid = NVME_NSID_ALL,
                                 .cdw10 = (bytes / 4 - 1) << 16 | CDW10_ONLY_GROUPS | NVME_LOG_ANA};
    if (!controller->reports_ana)
        return true;
    if (!controller_admin(controller, "the ANA log", entry, &log, bytes, NULL))
        return false;
    for (uint32_t i = 0; i < MIN(count, log.header.ngrps); i++) {
        if (log.groups[i].grpid == info->ana_group && log.groups[i].state >= NVME_ANA_INACCESSIBLE)
            return FAIL(controller->settings.why, -EREMOTE,
                        "the target at %s port %s is a standby for %s",
                        controller->settings.address->place.host,
                        controller->settings.address->place.service, controller->subsystem_nqn);
    }
    return true;
}

unsigned controller_ask_for_queues(struct controller *controller, unsigned count)
{
    uint64_t allotted;
    struct nvme_command entry = {.opcode = NVME_ADMIN_SET_FEATURES,
                                 .cdw10 = NVME_FEATURE_QUEUE_COUNT,
                                 .cdw11 = (count - 1) * 0x10001};
    if (!controller_admin(controller, "Set Features", entry, NULL, 0, &allotted))
        return 0;
    return MIN(count, MIN(allotted & 0xffff, allotted >> 16 & 0xffff) + 1);
}

struct queue *controller_open_queue(struct controller *controller, uint16_t qid, unsigned depth)
{
    /* A queue holds one command fewer than it has entries, and a request may be two. */
    unsigned entries = MAX(2, MIN(MAX(depth, 2U) + 1, controller->max_queue_entries));
    struct queue *queue = queue_open(&controller->settings, entries - 1);
    if (!queue || !send_connect(controller, queue, qid, entries)) {
        queue_close(queue);
        return NULL;
    }
    queue->capsule_data_bytes = controller->capsule_data_bytes;
    queue->extension = controller->tenant != 0;
    return queue;
}
