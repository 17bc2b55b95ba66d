/* Admin commands: how they are parsed, and the small ones. */
#include "dpdk_app/nvme/commands.h"
#include "dpdk_app/nvme/events.h"

enum { ABORT_NOT_PERFORMED = 1 };

int keep_alive_execute(struct request *request)
{
    (void)request; /* any admin command restarts the timer */
    return NVME_SUCCESS;
}

int event_request_execute(struct request *request)
{
    struct controller *controller = controller_of(request);
    struct controller_events *events = &controller->events;
    if (events->waiting_count == MAX_ASYNC_EVENTS)
        return REFUSE(NVME_ASYNC_EVENT_LIMIT);
    request_set_state(request, REQUEST_NEEDS_EVENT);
    events->waiting[events->waiting_count++] = request;
    controller_deliver_events(controller);
    return EXECUTION_WAITS;
}

/* Abort is best effort. Only an event request waits without end, so only that is taken back. */
int abort_execute(struct request *request)
{
    struct controller *controller = controller_of(request);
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

uint16_t parse_admin(struct request *request)
{
    const struct nvme_command *command = &request->command;
    const struct controller *controller = controller_of(request);
    if (!(controller->status & NVME_CSTS_READY) && command->opcode != NVME_ADMIN_KEEP_ALIVE)
        return REFUSE(NVME_COMMAND_SEQUENCE_ERROR);
    if (data_bytes(command) > MAX_TRANSFER_BYTES)
        return REFUSE(NVME_INVALID_FIELD);
    request->data_bytes = data_bytes(command);
    return NVME_SUCCESS;
}
