/* The NVM command set. A command is one operation over a series of extents. */
#include "dpdk_app/io/gate_check.h"
#include "dpdk_app/nvme/ana.h"
#include "dpdk_app/nvme/commands.h"
#include "dpdk_app/nvme/reservations.h"

static bool within(const struct volume *volume, uint64_t first_block, uint64_t block_count)
{
    uint64_t blocks = volume->bytes >> volume->block_shift;
    return first_block <= blocks && block_count <= blocks - first_block;
}

static uint16_t check_gate(const struct request *request)
{
    const struct volume *volume = request->io.volume;
    enum gate_state state = volume->gate_state;
    /* A read from memory goes straight to its host, and has nowhere to wait. */
    if (state == GATE_WAITS && volume_is_memory(volume))
        return NVME_NAMESPACE_NOT_READY;
    return gate_verdict(request, state);
}

static unsigned range_count(const struct nvme_command *command)
{
    return (command->cdw10 & 0xff) + 1;
}

static uint16_t find_volume(struct request *request)
{
    const struct controller *controller = controller_of(request);
    const struct namespace_entry *entry =
        subsystem_namespace(controller->subsystem, request->command.nsid);
    if (!entry)
        return REFUSE(NVME_INVALID_NAMESPACE);
    struct volume *volume = entry->volume;
    if (controller->subsystem->reports_ana &&
        ana_set_state(controller, entry) == NVME_ANA_INACCESSIBLE)
        return NVME_PATH_INACCESSIBLE;
    if (!volume->available)
        return volume->is_shared ? NVME_PATH_INACCESSIBLE : NVME_NAMESPACE_NOT_READY;
    request->io.volume = volume;
    uint16_t status = volume->gate_state == GATE_OPEN ? NVME_SUCCESS : check_gate(request);
    if (status || request->kind->lock != RANGE_LOCK_WRITE)
        return status;
    request->io.durable = !volume->write_cache || controller->write_through;
    return volume->read_only ? REFUSE(NVME_WRITE_PROTECTED) : NVME_SUCCESS;
}

uint16_t parse_flush(struct request *request)
{
    return request->command.nsid == NVME_NSID_ALL ? NVME_SUCCESS : find_volume(request);
}

uint16_t parse_block_range(struct request *request)
{
    uint16_t status = find_volume(request);
    if (status)
        return status;
    const struct nvme_command *command = &request->command;
    struct backend_io *io = &request->io;
    enum io_operation operation = io->operation;

    uint64_t block_count = (command->cdw12 & 0xffff) + 1;
    uint64_t bytes = block_count << io->volume->block_shift;
    if (operation != IO_ZERO && bytes > MAX_TRANSFER_BYTES)
        return REFUSE(NVME_INVALID_FIELD);
    if (!within(io->volume, command->first_block, block_count))
        return REFUSE(NVME_LBA_OUT_OF_RANGE);
    io->deallocate = operation == IO_ZERO && (command->cdw12 & NVME_CDW12_DEALLOCATE);
    io->durable |= operation != IO_READ && (command->cdw12 & NVME_CDW12_FUA);
    request->extent_offset = command->first_block << io->volume->block_shift;
    request->extent_bytes = bytes;
    request->data_bytes = operation == IO_ZERO ? 0 : bytes;
    return NVME_SUCCESS;
}

uint16_t parse_dataset_management(struct request *request)
{
    uint16_t status = find_volume(request);
    if (status)
        return status;
    /* Linux sends a whole page, however few ranges it holds. */
    uint32_t sent_bytes = request->command.sgl.length;
    if (sent_bytes < range_count(&request->command) * sizeof(struct nvme_dsm_range) ||
        sent_bytes > NVME_PAGE_BYTES)
        return REFUSE(NVME_SGL_LENGTH_INVALID);
    request->data_bytes = sent_bytes;
    return NVME_SUCCESS;
}

uint16_t parse_reservation(struct request *request)
{
    const struct nvme_command *command = &request->command;
    uint64_t bytes = command->opcode == NVME_IO_RESERVATION_REPORT
                         ? (command->cdw10 + UINT64_C(1)) * 4
                     : command->opcode == NVME_IO_RESERVATION_RELEASE ? sizeof(uint64_t)
                                                                      : 2 * sizeof(uint64_t);
    if (bytes > MAX_REPORT_BYTES)
        return REFUSE(NVME_INVALID_FIELD);
    request->data_bytes = bytes;
    return find_volume(request);
}

uint16_t check_discarded_ranges(const struct request *request)
{
    const struct nvme_dsm_range *ranges = (const struct nvme_dsm_range *)request_data(request);
    for (unsigned i = 0; i < range_count(&request->command); i++) {
        if (!within(request->io.volume, ranges[i].first_block, ranges[i].block_count))
            return REFUSE(NVME_LBA_OUT_OF_RANGE);
    }
    return NVME_SUCCESS;
}

bool next_discarded_range(struct request *request)
{
    const struct nvme_dsm_range *ranges = (const struct nvme_dsm_range *)request_data(request);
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

bool next_flushed_namespace(struct request *request)
{
    const struct namespace_entry *entry;
    while (request->command.nsid == NVME_NSID_ALL &&
           (entry = subsystem_namespace_after(controller_of(request)->subsystem,
                                              request->next_extent))) {
        request->next_extent = entry->nsid;
        if (entry->volume->is_shared) /* it has no cache, and may be another target's */
            continue;
        if (entry->volume->available) {
            request->io.volume = entry->volume;
            return true;
        }
        /* Writes may have been cached for it. */
        if (entry->volume->write_cache && entry->volume->has_opened)
            request->status = request->status ?: NVME_NAMESPACE_NOT_READY;
    }
    return false;
}
