/* The properties that enable, reset and shut down a controller. */
#include "dpdk_app/nvme/commands.h"

enum {
    CC_FIXED_FIELDS = 0x3ff0, /* command set, page size and arbitration: only 0 is offered */
    READY_TIMEOUT_HALF_SECONDS = 30,
};
#define CAP_CONTIGUOUS_QUEUES (UINT64_C(1) << 16)
#define CAP_NVM_COMMAND_SET (UINT64_C(1) << 37)

uint16_t parse_property(struct request *request)
{
    const struct nvme_queue *queue = nvme_queue_of(request);
    if (!queue->controller)
        return status_before_connect(queue);
    return queue->qid ? REFUSE(NVME_INVALID_OPCODE) : NVME_SUCCESS;
}

int property_get(struct request *request)
{
    const struct controller *controller = controller_of(request);
    uint32_t offset = request->command.property.offset;
    if ((request->command.property.wide & 7) != (offset == NVME_PROPERTY_CAP))
        return REFUSE(NVME_INVALID_FIELD);
    switch (offset) {
    case NVME_PROPERTY_CAP:
        request->result = (MAX_QUEUE_ENTRIES - 1) | CAP_CONTIGUOUS_QUEUES |
                          (uint64_t)READY_TIMEOUT_HALF_SECONDS << 24 | CAP_NVM_COMMAND_SET;
        return NVME_SUCCESS;
    case NVME_PROPERTY_VS:
        request->result = NVME_VERSION;
        return NVME_SUCCESS;
    case NVME_PROPERTY_CC:
        request->result = controller->configuration;
        return NVME_SUCCESS;
    case NVME_PROPERTY_CSTS:
        request->result = controller->status;
        /* A reset is over only when the writes that it caught in a backend are. */
        if (!(controller->configuration & NVME_CC_ENABLE) && !list_empty(&controller->io_queues))
            request->result |= NVME_CSTS_READY;
        return NVME_SUCCESS;
    default:
        return REFUSE(NVME_INVALID_FIELD);
    }
}

static void shutdown_flushed(struct request *request)
{
    struct controller *controller = controller_of(request);
    if (controller->status & NVME_CSTS_SHUTTING_DOWN) {
        controller->status &= ~NVME_CSTS_SHUTTING_DOWN;
        controller->status |= request->status ? NVME_CSTS_FATAL : NVME_CSTS_SHUT_DOWN;
    }
}

int property_set(struct request *request)
{
    struct controller *controller = controller_of(request);
    const struct nvme_command *command = &request->command;
    if (command->property.offset != NVME_PROPERTY_CC || (command->property.wide & 7))
        return REFUSE(NVME_INVALID_FIELD);
    uint32_t before = controller->configuration;
    uint32_t after = controller->configuration = (uint32_t)command->property.value;

    if (~before & after & NVME_CC_ENABLE)
        controller->status = after & CC_FIXED_FIELDS ? NVME_CSTS_FATAL : NVME_CSTS_READY;
    if (before & ~after & NVME_CC_ENABLE)
        controller_reset(controller);
    if ((before & NVME_CC_SHUTDOWN_MASK) || !(after & NVME_CC_SHUTDOWN_MASK))
        return NVME_SUCCESS;

    controller_cancel_io_queues(controller);
    controller->status = (controller->status & ~NVME_CSTS_SHUT_DOWN) | NVME_CSTS_SHUTTING_DOWN;
    static const struct command_kind shutdown = {
        .operation = IO_FLUSH, .next_extent = next_flushed_namespace, .finish = shutdown_flushed};
    request->kind = &shutdown;
    request->io.operation = IO_FLUSH;
    request->command.nsid = NVME_NSID_ALL;
    return EXECUTION_CONTINUES;
}
