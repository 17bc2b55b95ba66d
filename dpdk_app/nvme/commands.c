#include "dpdk_app/nvme/commands.h"

#include "dpdk_app/nvme/io_command.h"

uint16_t command_parse(struct request *request)
{
    const struct nvme_command *command = &request->command;
    const struct nvme_queue *queue = request->queue;
    if (queue->qid && queue->controller && command->opcode != NVME_FABRICS)
        return io_command_parse(request);
    if (command->flags & NVME_FLAGS_FUSED_MASK)
        return REFUSE(NVME_INVALID_FIELD);
    if (command->opcode == NVME_FABRICS)
        return fabrics_parse(request);
    return queue->controller ? admin_parse(request) : status_before_connect(queue);
}
