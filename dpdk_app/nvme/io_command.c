#include "dpdk_app/nvme/io_command.h"

#include <errno.h>

#include "dpdk_app/nvme/controller.h"

bool io_command_supported(uint8_t opcode)
{
    return opcode <= NVME_IO_READ || opcode == NVME_IO_WRITE_ZEROES ||
           opcode == NVME_IO_DATASET_MANAGEMENT;
}

static bool within(const struct volume *volume, uint64_t first_block, uint64_t block_count)
{
    uint64_t blocks = volume->bytes >> volume->block_shift;
    return first_block <= blocks && block_count <= blocks - first_block;
}

static unsigned range_count(const struct nvme_command *command)
{
    return (command->cdw10 & 0xff) + 1;
}

static uint16_t parse_block_range(struct request *request, enum io_operation operation)
{
    const struct nvme_command *command = &request->command;
    struct backend_io *io = &request->io;
    uint64_t block_count = (command->cdw12 & 0xffff) + 1;
    uint64_t bytes = block_count << io->volume->block_shift;
    if (operation != IO_ZERO && bytes > MAX_TRANSFER_BYTES)
        return REFUSE(NVME_INVALID_FIELD);
    if (!within(io->volume, command->first_block, block_count))
        return REFUSE(NVME_LBA_OUT_OF_RANGE);
    io->operation = operation;
    io->deallocate = operation == IO_ZERO && (command->cdw12 & NVME_CDW12_DEALLOCATE);
    io->durable = operation != IO_READ &&
                  ((command->cdw12 & NVME_CDW12_FUA) || request->queue->controller->write_through);
    request->extent_offset = command->first_block << io->volume->block_shift;
    request->extent_bytes = bytes;
    request->data_bytes = operation == IO_ZERO ? 0 : bytes;
    return NVME_SUCCESS;
}

static uint16_t parse_dataset_management(struct request *request)
{
    /* Linux sends a whole page, however few ranges it holds. */
    uint32_t sent_bytes = request->command.sgl.length;
    if (sent_bytes < range_count(&request->command) * sizeof(struct nvme_dsm_range) ||
        sent_bytes > NVME_PAGE_BYTES)
        return REFUSE(NVME_SGL_LENGTH_INVALID);
    request->io.operation = IO_DISCARD;
    request->data_bytes = sent_bytes;
    return NVME_SUCCESS;
}

void io_command_flush_all(struct request *request)
{
    request->io.operation = IO_FLUSH;
    request->command.nsid = NVME_NSID_ALL;
}

uint16_t io_command_parse(struct request *request)
{
    const struct nvme_command *command = &request->command;
    if (command->flags & NVME_FLAGS_FUSED_MASK)
        return REFUSE(NVME_INVALID_FIELD);
    if (!io_command_supported(command->opcode))
        return REFUSE(NVME_INVALID_OPCODE);
    if (command->opcode == NVME_IO_FLUSH && command->nsid == NVME_NSID_ALL) {
        io_command_flush_all(request);
        return NVME_SUCCESS;
    }
    const struct namespace_entry *entry =
        subsystem_namespace(request->queue->controller->subsystem, command->nsid);
    if (!entry)
        return REFUSE(NVME_INVALID_NAMESPACE);
    request->io.volume = entry->volume;

    if (command->opcode == NVME_IO_READ)
        return parse_block_range(request, IO_READ);
    if (command->opcode == NVME_IO_FLUSH) {
        request->io.operation = IO_FLUSH;
        return NVME_SUCCESS;
    }
    if (entry->volume->read_only)
        return REFUSE(NVME_WRITE_PROTECTED);
    if (command->opcode == NVME_IO_DATASET_MANAGEMENT)
        return parse_dataset_management(request);
    return parse_block_range(request, command->opcode == NVME_IO_WRITE ? IO_WRITE : IO_ZERO);
}

uint16_t io_command_check_extents(const struct request *request)
{
    if (request->io.operation != IO_DISCARD)
        return NVME_SUCCESS;
    const struct nvme_dsm_range *ranges = (const struct nvme_dsm_range *)request->data;
    for (unsigned i = 0; i < range_count(&request->command); i++) {
        if (!within(request->io.volume, ranges[i].first_block, ranges[i].block_count))
            return REFUSE(NVME_LBA_OUT_OF_RANGE);
    }
    return NVME_SUCCESS;
}

static bool next_discarded_range(struct request *request)
{
    const struct nvme_dsm_range *ranges = (const struct nvme_dsm_range *)request->data;
    unsigned shift = request->io.volume->block_shift;
    if (!(request->command.cdw11 & NVME_DSM_DEALLOCATE))
        return false; /* the other attributes are only hints */
    while (!request->extent_bytes && request->next_extent < range_count(&request->command)) {
        const struct nvme_dsm_range *range = &ranges[request->next_extent++];
        request->extent_offset = range->first_block << shift;
        request->extent_bytes = (uint64_t)range->block_count << shift;
    }
    return request->extent_bytes != 0;
}

bool io_command_next_extent(struct request *request)
{
    if (request->io.operation == IO_DISCARD)
        return next_discarded_range(request);
    if (request->command.nsid != NVME_NSID_ALL)
        return false;
    const struct namespace_entry *entry =
        subsystem_namespace_after(request->queue->controller->subsystem, request->next_extent);
    if (!entry)
        return false;
    request->next_extent = entry->nsid;
    request->io.volume = entry->volume;
    return true;
}

uint16_t io_command_status(const struct backend_io *io, int error)
{
    switch (-error) {
    case ECANCELED:
        return NVME_ABORTED_QUEUE_DELETED;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return REFUSE(NVME_CAPACITY_EXCEEDED);
    case EROFS:
        return REFUSE(NVME_WRITE_PROTECTED);
    case EAGAIN:
    case ENOMEM:
        return NVME_INTERNAL_ERROR;
    default:
        return io->operation == IO_READ ? NVME_UNRECOVERED_READ_ERROR : NVME_WRITE_FAULT;
    }
}
