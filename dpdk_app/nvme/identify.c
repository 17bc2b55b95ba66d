#include <endian.h>
#include <uuid/uuid.h>

#include "common/nvme_pages.h"
#include "dpdk_app/nvme/commands.h"
#include "dpdk_app/nvme/events.h"
#include "dpdk_app/nvme/text_field.h"

enum {
    CMIC_MANY_PORTS_AND_CONTROLLERS = 3,
    CTRATT_LONG_HOST_ID = 1,
    CONTROLLER_TYPE_IO = 1,
    CONTROLLER_TYPE_DISCOVERY = 2,
    ONE_READ_ONLY_FIRMWARE_SLOT = 3,
    LPA_HEALTH_PER_NAMESPACE = 1,
    LPA_COMMAND_EFFECTS = 2,
    LPA_OFFSETS = 4,
    KEEP_ALIVE_GRANULARITY_100_MS = 1,
    VWC_FLUSH_ALL = 6,
    NSFEAT_THIN = 1,
    NSFEAT_ATOMIC_UNITS = 2,
    NSFEAT_PREFERRED_UNITS = 16,
    DLFEAT_ZEROES_AND_BY_WRITE_ZEROES = 1 | 8,
    SGLS_IN_CAPSULE_AND_TRANSPORT = 1 | 1 << 20 | 1 << 21,
    NMIC_SHARED = 1,
    RESCAP_PERSISTS = 1,
    RESCAP_ALL_TYPES = 0xfe,
    ANACAP_THREE_STATES = 7,
    ANA_TRANSITION_S = 10,
};

/* Hashed, because the kernel's own is nobody else's business. */
static void describe_boot(uuid_t boot_id)
{
    static char text[UUID_STR_LEN];
    FILE *file = *text ? NULL : fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file) {
        (void)!fgets(text, sizeof(text), file);
        (void)fclose(file);
    }
    if (*text)
        uuid_generate_sha1(boot_id, *uuid_get_template("oid"), text, strlen(text));
}

static void describe_ana(const struct subsystem *subsystem, struct nvme_identify_controller *page)
{
    page->cmic |= NVME_CMIC_ANA;
    page->oaes |= OAES_ANA;
    page->anatt = ANA_TRANSITION_S;
    page->anacap = ANACAP_THREE_STATES;
    page->anagrpmax = page->nanagrpid = page->mnan = subsystem->max_nsid;
}

static void describe_controller(const struct controller *controller,
                                struct nvme_identify_controller *page)
{
    const struct subsystem *subsystem = controller->subsystem;
    TEXT_FIELD(page->sn, subsystem->serial);
    TEXT_FIELD(page->mn, subsystem->model);
    TEXT_FIELD(page->fr, LANEWAY_VERSION);
    memcpy(page->subnqn, subsystem->nqn, sizeof(page->subnqn));
    page->mdts = __builtin_ctz(MAX_TRANSFER_BYTES / NVME_PAGE_BYTES);
    page->cntlid = controller->cntlid;
    page->ver = NVME_VERSION;
    page->aerl = MAX_ASYNC_EVENTS - 1;
    page->lpa = LPA_OFFSETS;
    page->kas = KEEP_ALIVE_GRANULARITY_100_MS;
    page->maxcmd = MAX_QUEUE_ENTRIES;
    page->sgls = SGLS_IN_CAPSULE_AND_TRANSPORT;
    if (controller_is_discovery(controller)) {
        page->cntrltype = CONTROLLER_TYPE_DISCOVERY;
        page->oaes = OAES_DISCOVERY;
        return;
    }

    page->cntrltype = CONTROLLER_TYPE_IO;
    page->oaes = OAES_NAMESPACES;
    page->cmic = CMIC_MANY_PORTS_AND_CONTROLLERS;
    page->ctratt = CTRATT_LONG_HOST_ID;
    page->acl = 3;
    page->frmw = ONE_READ_ONLY_FIRMWARE_SLOT;
    page->lpa |= LPA_HEALTH_PER_NAMESPACE | LPA_COMMAND_EFFECTS;
    page->sqes = 0x66;
    page->cqes = 0x44;
    page->nn = subsystem->max_nsid;
    page->oncs = NVME_ONCS_DATASET_MANAGEMENT | NVME_ONCS_WRITE_ZEROES | NVME_ONCS_FEATURE_SELECT |
                 NVME_ONCS_COMPARE | NVME_ONCS_RESERVATIONS;
    page->fuses = NVME_FUSES_COMPARE_AND_WRITE;
    page->vwc = VWC_FLUSH_ALL | (controller->has_cache ? NVME_VWC_PRESENT : 0);
    page->ioccsz = (sizeof(struct nvme_command) + MAX_CAPSULE_DATA_BYTES) / 16;
    page->iorcsz = sizeof(struct nvme_completion) / 16;
    page->msdbd = 1;
    memcpy(page->extension_magic, EXTENSION_MAGIC, sizeof(page->extension_magic));
    page->extension_version = EXTENSION_VERSION;
    page->extension_lane = controller->tenant->lane == LANE_LATENCY ? TAG_LATENCY : 0;
    page->extension_abilities = EXTENSION_FENCES;
    describe_boot(page->extension_boot_id);
    if (subsystem->reports_ana)
        describe_ana(subsystem, page);
}

static void describe_storage(const struct volume *volume, struct nvme_identify_namespace *page)
{
    const struct storage_traits *traits = &volume->traits;
    if (traits->thin) {
        page->nsfeat |= NSFEAT_THIN;
        page->nuse = MIN(page->ncap, (volume->base ?: volume)->health.latest.allocated_bytes >>
                                         volume->block_shift);
    }
    page->dlfeat = traits->discard_zeroes ? DLFEAT_ZEROES_AND_BY_WRITE_ZEROES : 0;
    uint32_t unit_blocks = traits->physical_bytes >> volume->block_shift;
    if (unit_blocks < 2)
        return;
    page->nsfeat |= NSFEAT_PREFERRED_UNITS;
    page->npwg = page->npwa = page->npdg = page->npda = unit_blocks - 1;
    /* Linux believes in a larger physical block only if it is atomic too. */
    if (traits->atomic_physical) {
        page->nsfeat |= NSFEAT_ATOMIC_UNITS;
        page->nawun = page->nawupf = unit_blocks - 1;
    }
}

static void describe_namespace(const struct namespace_entry *entry,
                               struct nvme_identify_namespace *page)
{
    const struct volume *volume = entry->volume;
    page->nsze = page->ncap = page->nuse = volume->bytes >> volume->block_shift;
    describe_storage(volume, page);
    page->nmic = NMIC_SHARED;
    if (reservations_are_offered(entry))
        page->rescap = RESCAP_ALL_TYPES | (reservations_can_persist(entry) ? RESCAP_PERSISTS : 0);
    page->anagrpid = entry->subsystem->reports_ana ? entry->ana_group : 0;
    page->extension_traits = (volume->write_cache ? 0 : EXTENSION_UNCACHED) |
                             (volume->is_shared ? EXTENSION_ONE_OWNER : 0);
    page->nsattr = volume->read_only ? NVME_NAMESPACE_WRITE_PROTECTED : 0;
    page->lbaf[0].lbads = volume->block_shift;
    memcpy(page->nguid, entry->nguid, sizeof(page->nguid));
    memcpy(page->eui64, &(uint64_t){htobe64(entry->eui64)}, sizeof(page->eui64));
}

static uint8_t *add_descriptor(uint8_t *next, uint8_t type, const void *value, uint8_t bytes)
{
    next[0] = type;
    next[1] = bytes;
    return mempcpy(next + 4, value, bytes);
}

static void list_descriptors(const struct namespace_entry *entry, uint8_t *next)
{
    next = add_descriptor(next, NVME_DESCRIPTOR_UUID, entry->uuid, sizeof(uuid_t));
    next = add_descriptor(next, NVME_DESCRIPTOR_NGUID, entry->nguid, sizeof(uuid_t));
    if (entry->eui64)
        add_descriptor(next, NVME_DESCRIPTOR_EUI64, &(uint64_t){htobe64(entry->eui64)},
                       sizeof(uint64_t));
}

static int list_namespaces(const struct subsystem *subsystem, uint32_t after, uint8_t *page)
{
    if (after >= NVME_NSID_ALL - 1)
        return REFUSE(NVME_INVALID_NAMESPACE);
    EACH_NAMESPACE (entry, subsystem) {
        if (entry->nsid > after)
            page = mempcpy(page, &entry->nsid, sizeof(entry->nsid));
    }
    return NVME_SUCCESS;
}

int identify_execute(struct request *request)
{
    const struct controller *controller = controller_of(request);
    uint8_t kind = request->command.cdw10 & 0xff;
    uint8_t command_set = request->command.cdw11 >> 24;
    uint32_t nsid = request->command.nsid;
    const struct namespace_entry *entry = subsystem_namespace(controller->subsystem, nsid);
    void *page = memset(request_data(request), 0, NVME_PAGE_BYTES);
    if (kind == NVME_CNS_CONTROLLER) {
        describe_controller(controller, page);
        return NVME_SUCCESS;
    }
    if (controller_is_discovery(controller) || command_set != 0)
        return REFUSE(NVME_INVALID_FIELD);

    switch (kind) {
    case NVME_CNS_NAMESPACE:
    case NVME_CNS_COMMAND_SET_NAMESPACE:
        if (nsid == 0 || nsid > controller->subsystem->max_nsid)
            return REFUSE(NVME_INVALID_NAMESPACE);
        if (entry && kind == NVME_CNS_NAMESPACE)
            describe_namespace(entry, page);
        return NVME_SUCCESS;
    case NVME_CNS_ACTIVE_NAMESPACES:
        return list_namespaces(controller->subsystem, nsid, page);
    case NVME_CNS_DESCRIPTORS:
        if (!entry)
            return REFUSE(NVME_INVALID_NAMESPACE);
        list_descriptors(entry, page);
        return NVME_SUCCESS;
    case NVME_CNS_COMMAND_SET_CONTROLLER:
        *(struct nvme_identify_limits *)page = (struct nvme_identify_limits){
            .wzsl = WRITE_ZEROES_PAGES_LOG2, .dmrsl = DISCARD_RANGE_BLOCKS};
        return NVME_SUCCESS;
    default:
        return REFUSE(NVME_INVALID_FIELD);
    }
}
