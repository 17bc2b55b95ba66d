/* Admin commands: which there are, and the small ones. */
#include "dpdk_app/runtime/core.h"
#include "dpdk_app/nvme/commands.h"

enum { ABORT_NOT_PERFORMED = 1 };

static int keep_alive(struct request *request)
{
    (void)request; /* any admin command restarts the timer */
    return NVME_SUCCESS;
}

static int request_event(struct request *request)
{
    struct controller *controller = request->queue->controller;
    struct controller_events *events = &controller->events;
    if (events->waiting_count == MAX_ASYNC_EVENTS)
        return REFUSE(NVME_ASYNC_EVENT_LIMIT);
    request->state = REQUEST_NEEDS_EVENT;
    events->waiting[events->waiting_count++] = request;
    controller_deliver_event(controller);
    return HANDLER_WAITS;
}

/* Abort is best effort. Only an event request waits without end, so only that is taken back. */
static int abort_command(struct request *request)
{
    struct controller *controller = request->queue->controller;
    uint16_t qid = request->command.cdw10 & 0xffff;
    uint16_t cid = request->command.cdw10 >> 16;
    request->result = ABORT_NOT_PERFORMED;
    for (unsigned i = 0; qid == 0 && i < controller->events.waiting_count; i++) {
        if (controller->events.waiting[i]->command.cid == cid) {
            request_complete(controller_take_event_request(controller, i), NVME_ABORT_REQUESTED);
            request->result = 0;
            break;
        }
    }
    return NVME_SUCCESS;
}

static int (*const handlers[UINT8_MAX + 1])(struct request *) = {
    [NVME_ADMIN_GET_LOG_PAGE] = log_page_execute, [NVME_ADMIN_IDENTIFY] = identify_execute,
    [NVME_ADMIN_ABORT] = abort_command,           [NVME_ADMIN_SET_FEATURES] = features_set,
    [NVME_ADMIN_GET_FEATURES] = features_get,     [NVME_ADMIN_ASYNC_EVENT] = request_event,
    [NVME_ADMIN_KEEP_ALIVE] = keep_alive,
};

bool admin_supports(uint8_t opcode)
{
    return handlers[opcode] != NULL;
}

static uint64_t data_bytes(const struct nvme_command *command)
{
    switch (command->opcode) {
    case NVME_ADMIN_IDENTIFY:
        return NVME_PAGE_BYTES;
    case NVME_ADMIN_GET_LOG_PAGE:
        return ((uint64_t)(command->cdw11 << 16 | command->cdw10 >> 16) + 1) * 4;
    case NVME_ADMIN_GET_FEATURES:
    case NVME_ADMIN_SET_FEATURES:
        /* Take what is offered, so that an unknown feature is refused as such. */
        return command->sgl.length;
    default:
        return 0;
    }
}

uint16_t admin_parse(struct request *request)
{
    const struct nvme_command *command = &request->command;
    struct controller *controller = request->queue->controller;
    controller->heard_ns = CONTROL_CORE->now_ns;
    if (!admin_supports(command->opcode))
        return REFUSE(NVME_INVALID_OPCODE);
    if (!(controller->status & NVME_CSTS_READY) && command->opcode != NVME_ADMIN_KEEP_ALIVE)
        return REFUSE(NVME_COMMAND_SEQUENCE_ERROR);
    if (data_bytes(command) > MAX_TRANSFER_BYTES)
        return REFUSE(NVME_INVALID_FIELD);
    request->data_bytes = data_bytes(command);
    request->handler = handlers[command->opcode];
    return NVME_SUCCESS;
}
