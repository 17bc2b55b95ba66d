#include "dpdk_app/nvme/commands.h"
#include "dpdk_app/io/fusion.h"

const struct command_kind io_commands[UINT8_MAX + 1] = {
    [NVME_IO_FLUSH] = {parse_flush, .operation = IO_FLUSH, .next_extent = next_flushed_namespace},
    [NVME_IO_WRITE] = {parse_block_range, NVME_DATA_TO_CONTROLLER, RANGE_LOCK_WRITE,
                       .operation = IO_WRITE},
    [NVME_IO_READ] = {parse_block_range, NVME_DATA_TO_HOST, RANGE_LOCK_READ, .operation = IO_READ},
    [NVME_IO_COMPARE] = {parse_block_range, NVME_DATA_TO_CONTROLLER, RANGE_LOCK_READ,
                         .operation = IO_READ, .compares = true},
    [NVME_IO_WRITE_ZEROES] = {parse_block_range, 0, RANGE_LOCK_WRITE, .operation = IO_ZERO},
    [NVME_IO_DATASET_MANAGEMENT] = {parse_dataset_management, NVME_DATA_TO_CONTROLLER,
                                    RANGE_LOCK_WRITE, .operation = IO_DISCARD,
                                    .check_extents = check_discarded_ranges,
                                    .next_extent = next_discarded_range},
    [NVME_IO_RESERVATION_REGISTER] = {parse_reservation, NVME_DATA_TO_CONTROLLER,
                                      .execute = reservation_execute},
    [NVME_IO_RESERVATION_REPORT] = {parse_reservation, NVME_DATA_TO_HOST,
                                    .execute = reservation_execute},
    [NVME_IO_RESERVATION_ACQUIRE] = {parse_reservation, NVME_DATA_TO_CONTROLLER,
                                     .execute = reservation_execute},
    [NVME_IO_RESERVATION_RELEASE] = {parse_reservation, NVME_DATA_TO_CONTROLLER,
                                     .execute = reservation_execute},
};

const struct command_kind admin_commands[UINT8_MAX + 1] = {
    [NVME_ADMIN_GET_LOG_PAGE] = {parse_admin, NVME_DATA_TO_HOST, .execute = log_page_execute},
    [NVME_ADMIN_IDENTIFY] = {parse_admin, NVME_DATA_TO_HOST, .execute = identify_execute},
    [NVME_ADMIN_ABORT] = {parse_admin, .execute = abort_execute},
    [NVME_ADMIN_SET_FEATURES] = {parse_admin, NVME_DATA_TO_CONTROLLER, .execute = features_set},
    [NVME_ADMIN_GET_FEATURES] = {parse_admin, NVME_DATA_TO_HOST, .execute = features_get},
    [NVME_ADMIN_ASYNC_EVENT] = {parse_admin, .execute = event_request_execute},
    [NVME_ADMIN_KEEP_ALIVE] = {parse_admin, .execute = keep_alive_execute},
};

static const struct command_kind fabrics_commands[UINT8_MAX + 1] = {
    [NVME_FABRICS_PROPERTY_SET] = {parse_property, .execute = property_set},
    [NVME_FABRICS_CONNECT] = {parse_connect, NVME_DATA_TO_CONTROLLER, .execute = connect_execute},
    [NVME_FABRICS_PROPERTY_GET] = {parse_property, .execute = property_get},
    [NVME_FABRICS_AUTHENTICATION_SEND] = {parse_authentication, NVME_DATA_TO_CONTROLLER,
                                          .execute = authentication_send},
    [NVME_FABRICS_AUTHENTICATION_RECEIVE] = {parse_authentication, NVME_DATA_TO_HOST,
                                             .execute = authentication_receive},
};

static uint16_t parse_as(struct request *request, const struct command_kind *kind)
{
    request->kind = kind;
    request->io.operation = kind->operation;
    return kind->parse ? kind->parse(request) : REFUSE(NVME_INVALID_OPCODE);
}

uint16_t command_parse_io(struct request *request)
{
    uint16_t status = parse_as(request, &io_commands[request->command.opcode]);
    return fusion_concerns(request) ? fusion_pair(request, status) : status;
}

uint16_t command_parse(struct request *request)
{
    const struct nvme_command *command = &request->command;
    struct nvme_queue *queue = nvme_queue_of(request);
    bool is_fabrics = command->opcode == NVME_FABRICS;
    if (queue->qid && queue->controller && !is_fabrics)
        return command_parse_io(request);
    request->kind =
        is_fabrics ? &fabrics_commands[command->fabrics_type] : &admin_commands[command->opcode];
    if (!queue->controller && !(is_fabrics && request->kind->parse))
        return status_before_connect(queue);
    if (!is_fabrics)
        queue->controller->heard_ns = CONTROL_CORE->now_ns;
    if (command->flags & NVME_FLAGS_FUSED_MASK)
        return REFUSE(NVME_INVALID_FIELD);
    return parse_as(request, request->kind);
}
