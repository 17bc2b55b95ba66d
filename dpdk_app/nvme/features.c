/* Set Features and Get Features. Only a reservation's persistence outlasts a reset. */
#include <string.h>

#include "dpdk_app/nvme/commands.h"
#include "dpdk_app/nvme/connection_quota.h"
#include "dpdk_app/nvme/events.h"

enum {
    SELECT_CURRENT = 0,
    SELECT_CAPABILITIES = 3,
    CAPABILITY_OF_NAMESPACE = 2,
    CAPABILITY_CHANGEABLE = 4,
    TEMPERATURE_SENSOR_MASK = 0xf << 16,
    TEMPERATURE_UNDER_SHIFT = 20,
};
#define CDW10_SAVE (UINT32_C(1) << 31)

static bool offered(const struct controller *controller, uint8_t feature)
{
    return !controller_is_discovery(controller) || feature == NVME_FEATURE_KEEP_ALIVE ||
           feature == NVME_FEATURE_ASYNC_EVENTS;
}

/* Where a feature that is only remembered is kept, or NULL. */
static uint32_t *plain_feature(struct controller_features *features, uint8_t feature,
                               uint32_t cdw11)
{
    switch (feature) {
    case NVME_FEATURE_ARBITRATION:
        return &features->arbitration;
    case NVME_FEATURE_ERROR_RECOVERY:
        return &features->error_recovery;
    case NVME_FEATURE_WRITE_ATOMICITY:
        return &features->write_atomicity;
    case NVME_FEATURE_ASYNC_EVENTS:
        return &features->async_events;
    case NVME_FEATURE_TEMPERATURE:
        if (cdw11 & TEMPERATURE_SENSOR_MASK)
            return NULL;
        return &features->temperature_limits[cdw11 >> TEMPERATURE_UNDER_SHIFT & 1];
    default:
        return NULL;
    }
}

static uint32_t queue_count_result(const struct controller_features *features)
{
    uint32_t last = features->io_queue_count - 1U;
    return last << 16 | last;
}

static bool has_io_queues(const struct controller *controller)
{
    LIST_EACH (queue, &controller->io_queues, struct nvme_queue, link) {
        if (!queue->io.cancelled)
            return true;
    }
    return false;
}

static int set_queue_count(struct request *request, struct controller *controller, uint32_t value)
{
    uint32_t last_submission = value & 0xffff;
    if (last_submission == 0xffff || value >> 16 == 0xffff)
        return REFUSE(NVME_INVALID_FIELD);
    if (has_io_queues(controller))
        return REFUSE(NVME_COMMAND_SEQUENCE_ERROR);
    controller->features.io_queue_count = quota_promise_queues(controller, last_submission + 1);
    request->result = queue_count_result(&controller->features);
    return NVME_SUCCESS;
}

static int enable_extension(struct request *request, struct controller *controller,
                            uint32_t version)
{
    if (version != EXTENSION_VERSION)
        return REFUSE(NVME_INVALID_FIELD);
    if (has_io_queues(controller))
        return REFUSE(NVME_COMMAND_SEQUENCE_ERROR);
    controller->features.extension = true;
    controller_supersede(controller,
                         (uint8_t *)&request->command + offsetof(struct nvme_command, cdw12));
    request->result = tenant_mark(controller->tenant->number);
    return NVME_SUCCESS;
}

static int mask_notices(struct controller *controller, uint32_t nsid, uint32_t mask)
{
    if (nsid != NVME_NSID_ALL && !subsystem_namespace(controller->subsystem, nsid))
        return REFUSE(NVME_INVALID_NAMESPACE);
    for (unsigned kind = 0; kind < NOTICE_KINDS; kind++) {
        uint64_t *words = controller->features.unwanted_notices[kind];
        uint64_t is_unwanted = mask >> (kind + 1) & 1;
        if (nsid == NVME_NSID_ALL)
            memset(words, is_unwanted ? UINT8_MAX : 0,
                   sizeof(*controller->features.unwanted_notices));
        else
            words[nsid / 64] = (words[nsid / 64] & ~(UINT64_C(1) << nsid % 64)) | is_unwanted
                                                                                      << nsid % 64;
    }
    return NVME_SUCCESS;
}

static int set_persistence(struct request *request, const struct controller *controller)
{
    const struct namespace_entry *entry =
        subsystem_namespace(controller->subsystem, request->command.nsid);
    if (!entry)
        return REFUSE(NVME_INVALID_NAMESPACE);
    request->io.volume = entry->volume;
    return reservation_execute(request);
}

static int read_of_namespace(struct request *request, const struct controller *controller,
                             uint8_t feature)
{
    uint32_t nsid = request->command.nsid;
    const struct namespace_entry *entry = subsystem_namespace(controller->subsystem, nsid);
    if (!entry)
        return REFUSE(NVME_INVALID_NAMESPACE);
    for (unsigned kind = 0; kind < NOTICE_KINDS; kind++)
        request->result |= (controller->features.unwanted_notices[kind][nsid / 64] >> nsid % 64 & 1)
                           << (kind + 1);
    if (feature == NVME_FEATURE_RESERVATION_PERSISTENCE)
        request->result = entry->reservations.state && entry->reservations.state->persists;
    return NVME_SUCCESS;
}

static bool is_of_namespace(uint8_t feature)
{
    return feature == NVME_FEATURE_RESERVATION_MASK ||
           feature == NVME_FEATURE_RESERVATION_PERSISTENCE;
}

int features_set(struct request *request)
{
    struct controller *controller = controller_of(request);
    uint8_t feature = request->command.cdw10 & 0xff;
    uint32_t value = request->command.cdw11;
    if (!offered(controller, feature))
        return REFUSE(NVME_INVALID_FIELD);
    if (request->command.cdw10 & CDW10_SAVE)
        return REFUSE(NVME_FEATURE_NOT_SAVEABLE);

    switch (feature) {
    case NVME_FEATURE_POWER:
        return value & 0x1f ? REFUSE(NVME_INVALID_FIELD) : NVME_SUCCESS;
    case NVME_FEATURE_WRITE_CACHE:
        controller->write_through = !(value & 1) || !controller->has_cache;
        return NVME_SUCCESS;
    case NVME_FEATURE_QUEUE_COUNT:
        return set_queue_count(request, controller, value);
    case NVME_FEATURE_KEEP_ALIVE:
        controller->keep_alive_ms = value;
        return NVME_SUCCESS;
    case NVME_FEATURE_HOST_ID:
        return REFUSE(NVME_COMMAND_SEQUENCE_ERROR); /* Connect set it */
    case NVME_FEATURE_RESERVATION_MASK:
        return mask_notices(controller, request->command.nsid, value);
    case NVME_FEATURE_RESERVATION_PERSISTENCE:
        return set_persistence(request, controller);
    case EXTENSION_FEATURE:
        return enable_extension(request, controller, value);
    default:
        break;
    }
    uint32_t *kept = plain_feature(&controller->features, feature, value);
    if (!kept)
        return REFUSE(NVME_INVALID_FIELD);
    *kept = value;
    controller_deliver_events(controller); /* one may have been waiting to be enabled */
    return NVME_SUCCESS;
}

static int read_feature(struct request *request, struct controller *controller, uint8_t feature)
{
    if (is_of_namespace(feature))
        return read_of_namespace(request, controller, feature);
    switch (feature) {
    case NVME_FEATURE_POWER:
        return NVME_SUCCESS;
    case NVME_FEATURE_WRITE_CACHE:
        request->result = !controller->write_through;
        return NVME_SUCCESS;
    case NVME_FEATURE_QUEUE_COUNT:
        request->result = queue_count_result(&controller->features);
        return NVME_SUCCESS;
    case NVME_FEATURE_KEEP_ALIVE:
        request->result = controller->keep_alive_ms;
        return NVME_SUCCESS;
    case NVME_FEATURE_HOST_ID:
        if (!(request->command.cdw11 & 1) || request->data_bytes < sizeof(controller->host_id))
            return REFUSE(NVME_INVALID_FIELD);
        memcpy(request_data(request), controller->host_id, sizeof(controller->host_id));
        return NVME_SUCCESS;
    case EXTENSION_FEATURE:
        request->result =
            controller->features.extension ? tenant_mark(controller->tenant->number) : 0;
        return NVME_SUCCESS;
    default:
        break;
    }
    const uint32_t *kept = plain_feature(&controller->features, feature, request->command.cdw11);
    if (!kept)
        return REFUSE(NVME_INVALID_FIELD);
    request->result = *kept;
    return NVME_SUCCESS;
}

int features_get(struct request *request)
{
    struct controller *controller = controller_of(request);
    uint8_t feature = request->command.cdw10 & 0xff;
    unsigned select = request->command.cdw10 >> 8 & 7;
    if (request->data_bytes)
        memset(request_data(request), 0, request->data_bytes);
    if (!offered(controller, feature) || select > SELECT_CAPABILITIES)
        return REFUSE(NVME_INVALID_FIELD);
    if (select == SELECT_CURRENT)
        return read_feature(request, controller, feature);

    /* The default and saved values are those of a controller just reset. */
    struct controller fresh = {.subsystem = controller->subsystem,
                               .tenant = controller->tenant,
                               .has_cache = controller->has_cache};
    list_init(&fresh.io_queues);
    controller_reset(&fresh);
    int status = read_feature(request, &fresh, feature);
    if (select == SELECT_CAPABILITIES)
        request->result = (feature == NVME_FEATURE_HOST_ID ? 0 : CAPABILITY_CHANGEABLE) |
                          (is_of_namespace(feature) ? CAPABILITY_OF_NAMESPACE : 0);
    return status;
}
