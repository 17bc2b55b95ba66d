#include "dpdk_app/transport/vhost/block.h"

#include <linux/virtio_config.h>

#include "dpdk_app/nvme/commands.h"

enum {
    SECTOR_SHIFT = 9,
    SEGMENT_COUNT = 126, /* with a header and a status, that fills QEMU's default ring */
    MAX_DISCARD_RANGES = NVME_PAGE_BYTES / sizeof(struct nvme_dsm_range),
    MAX_CLEARED_SECTORS = 1024 * MIB >> SECTOR_SHIFT,
    MAX_COMMAND_BLOCKS = 65536,
};
#define BIT(number) (UINT64_C(1) << (number))

/* ---- The disk ---- */

struct block_disk block_disk_of(const struct namespace_entry *entry, const struct tenant *tenant)
{
    const struct volume *volume = entry->volume;
    struct block_disk disk = {entry->nsid,           volume->number,    volume->block_shift,
                              tenant->max_io_queues, volume->read_only, volume_is_memory(volume)};
    uuid_copy(disk.uuid, entry->uuid);
    /* Namespaces share their subsystem's serial, and no two disks of a guest may have one. */
    char text[UUID_STR_LEN];
    uuid_unparse_lower(entry->uuid, text);
    const char *serial =
        entry->nsid == 1 && *entry->subsystem->serial ? entry->subsystem->serial : text;
    memcpy(disk.serial, serial, strnlen(serial, sizeof(disk.serial)));
    return disk;
}

uint64_t block_features(const struct block_disk *disk)
{
    return BIT(VIRTIO_F_VERSION_1) | BIT(VIRTIO_RING_F_INDIRECT_DESC) | BIT(VIRTIO_BLK_F_SEG_MAX) |
           BIT(VIRTIO_BLK_F_BLK_SIZE) | BIT(VIRTIO_BLK_F_TOPOLOGY) | BIT(VIRTIO_BLK_F_MQ) |
           BIT(VIRTIO_BLK_F_FLUSH) | BIT(VIRTIO_BLK_F_DISCARD) | BIT(VIRTIO_BLK_F_WRITE_ZEROES) |
           (disk->read_only ? BIT(VIRTIO_BLK_F_RO) : 0);
}

struct virtio_blk_config block_config(const struct block_disk *disk, const struct volume *volume)
{
    uint32_t block_bytes = 1U << disk->block_shift;
    uint32_t physical_blocks = MAX(volume->traits.physical_bytes, block_bytes) / block_bytes;
    return (struct virtio_blk_config){.capacity = volume->bytes >> SECTOR_SHIFT,
                                      .seg_max = SEGMENT_COUNT,
                                      .blk_size = block_bytes,
                                      .physical_block_exp = __builtin_ctz(physical_blocks),
                                      .min_io_size = physical_blocks,
                                      .num_queues = disk->queue_count,
                                      .max_discard_sectors = MAX_CLEARED_SECTORS,
                                      .max_discard_seg = MAX_DISCARD_RANGES,
                                      .discard_sector_alignment = block_bytes >> SECTOR_SHIFT,
                                      .max_write_zeroes_sectors = MAX_CLEARED_SECTORS,
                                      .max_write_zeroes_seg = 1,
                                      .write_zeroes_may_unmap = true};
}

/* ---- A request's data ---- */

/* The caller knows that there are bytes left. */
static struct iovec take_piece(struct block_request *own, size_t most_bytes)
{
    struct iovec piece = {own->data->iov_base, MIN(own->data->iov_len, most_bytes)};
    own->data->iov_base = (uint8_t *)piece.iov_base + piece.iov_len;
    own->data->iov_len -= piece.iov_len;
    own->data += !own->data->iov_len;
    return piece;
}

void block_copy(struct block_request *own, struct iovec staged, bool to_guest)
{
    for (size_t done = 0; done < staged.iov_len;) {
        struct iovec piece = take_piece(own, staged.iov_len - done);
        uint8_t *ours = (uint8_t *)staged.iov_base + done;
        memcpy(to_guest ? piece.iov_base : ours, to_guest ? ours : piece.iov_base, piece.iov_len);
        done += piece.iov_len;
    }
}

/* Points the command at the guest's own memory, if that is in whole, aligned blocks. */
static void lend_data(const struct block_request *own, struct request *request,
                      unsigned block_shift)
{
    const struct iovec *piece = own->data;
    uintptr_t bits = 0;
    for (size_t left = request->data_bytes; left; left -= MIN(left, piece->iov_len), piece++)
        bits |= (uintptr_t)piece->iov_base | MIN(left, piece->iov_len);
    if (bits & (BIT(block_shift) - 1))
        return;
    request->in_region = true;
    request->data = (struct io_data){*own->data, own->data + 1, piece - own->data - 1};
}

bool block_open(struct block_request *own)
{
    struct chain *chain = &own->chain;
    struct virtio_blk_outhdr header;
    if (chain->readable_bytes < sizeof(header) || !chain->writable_bytes)
        return false;
    own->data = chain->pieces;
    if (own->data->iov_len == sizeof(header))
        memcpy(&header, own->data++->iov_base, sizeof(header));
    else
        block_copy(own, (struct iovec){&header, sizeof(header)}, false);
    atomic_signal_fence(
        memory_order_seq_cst); /* the compiler must not read the guest's copy again */
    struct iovec *last = &chain->pieces[chain->count - 1];
    own->status = (uint8_t *)last->iov_base + --last->iov_len;
    __builtin_prefetch(own->status, 1);
    own->type = header.type;
    own->offset = header.sector >> (64 - SECTOR_SHIFT) ? UINT64_MAX : header.sector << SECTOR_SHIFT;
    own->flags = own->written_bytes = own->part_bytes = 0;
    own->left_bytes = chain->readable_bytes - sizeof(header);
    if (header.type == VIRTIO_BLK_T_IN || header.type == VIRTIO_BLK_T_GET_ID) {
        own->data = chain->pieces + chain->readable_count;
        own->left_bytes = chain->writable_bytes - 1;
    }
    return true;
}

/* ---- Commands ---- */

static uint16_t parse(const struct block_disk *disk, struct request *request, uint8_t opcode)
{
    request->command.opcode = opcode;
    request->command.nsid = disk->nsid;
    uint16_t status = command_parse_io(request);
    if (!request->io.volume || request->io.volume->number == disk->volume_number)
        return status;
    request->io.volume = NULL;
    return NVME_NAMESPACE_NOT_READY;
}

static uint16_t parse_range(const struct block_disk *disk, struct block_request *own,
                            struct request *request, uint8_t opcode, uint32_t most_bytes)
{
    if ((own->offset | own->left_bytes) & (BIT(disk->block_shift) - 1) ||
        own->left_bytes >= UINT32_MAX)
        return REFUSE(NVME_INVALID_FIELD);
    own->part_bytes = MIN(own->left_bytes, most_bytes);
    if (!own->part_bytes)
        return NVME_SUCCESS;
    request->command.first_block = own->offset >> disk->block_shift;
    request->command.cdw12 |= (own->part_bytes >> disk->block_shift) - 1;
    uint16_t status = parse(disk, request, opcode);
    if (status)
        return status;
    /* No part of it is done unless all of it is within the disk. */
    if (own->left_bytes > request->io.volume->bytes - own->offset)
        return REFUSE(NVME_LBA_OUT_OF_RANGE);
    if (request->data_bytes)
        lend_data(own, request, disk->block_shift);
    return NVME_SUCCESS;
}

static bool take_range(struct block_request *own, struct virtio_blk_discard_write_zeroes *range)
{
    block_copy(own, (struct iovec){range, sizeof(*range)}, false);
    own->left_bytes -= sizeof(*range);
    return range->sector >> (64 - SECTOR_SHIFT) == 0;
}

static uint16_t parse_write_zeroes(const struct block_disk *disk, struct block_request *own,
                                   struct request *request)
{
    struct virtio_blk_discard_write_zeroes range;
    if (!own->part_bytes) {
        if (own->left_bytes != sizeof(range) || !take_range(own, &range))
            return REFUSE(NVME_INVALID_FIELD);
        own->flags = range.flags;
        own->offset = range.sector << SECTOR_SHIFT;
        own->left_bytes = (uint64_t)range.num_sectors << SECTOR_SHIFT;
    }
    if (own->flags & ~VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP)
        return REFUSE(NVME_INVALID_OPCODE);
    request->command.cdw12 = own->flags ? NVME_CDW12_DEALLOCATE : 0;
    return parse_range(disk, own, request, NVME_IO_WRITE_ZEROES,
                       MAX_COMMAND_BLOCKS << disk->block_shift);
}

static uint16_t parse_discard(const struct block_disk *disk, struct block_request *own,
                              struct request *request)
{
    struct virtio_blk_discard_write_zeroes range;
    struct nvme_dsm_range *ranges = (struct nvme_dsm_range *)request->slot;
    uint64_t count = own->left_bytes / sizeof(range);
    unsigned shift = disk->block_shift - SECTOR_SHIFT;
    if (!count || count > MAX_DISCARD_RANGES || own->left_bytes % sizeof(range))
        return REFUSE(NVME_INVALID_FIELD);
    for (unsigned i = 0; i < count; i++) {
        if (!take_range(own, &range) || (range.sector | range.num_sectors) & (BIT(shift) - 1))
            return REFUSE(NVME_INVALID_FIELD);
        if (range.flags)
            return REFUSE(NVME_INVALID_OPCODE);
        ranges[i] = (struct nvme_dsm_range){.block_count = range.num_sectors >> shift,
                                            .first_block = range.sector >> shift};
    }
    request->command.cdw10 = count - 1;
    request->command.cdw11 = NVME_DSM_DEALLOCATE;
    request->command.sgl.length = count * sizeof(*ranges);
    uint16_t status = parse(disk, request, NVME_IO_DATASET_MANAGEMENT);
    request_set_data(request, ranges);
    return status;
}

static uint16_t prepare(const struct block_disk *disk, struct block_request *own,
                        struct request *request)
{
    if (disk->is_another)
        return REFUSE(NVME_INVALID_FIELD);
    switch (own->type) {
    case VIRTIO_BLK_T_IN:
        return parse_range(disk, own, request, NVME_IO_READ, MAX_TRANSFER_BYTES);
    case VIRTIO_BLK_T_OUT:
        return parse_range(disk, own, request, NVME_IO_WRITE, MAX_TRANSFER_BYTES);
    case VIRTIO_BLK_T_WRITE_ZEROES:
        return parse_write_zeroes(disk, own, request);
    case VIRTIO_BLK_T_DISCARD:
        return parse_discard(disk, own, request);
    case VIRTIO_BLK_T_FLUSH:
        own->left_bytes = 0;
        return parse(disk, request, NVME_IO_FLUSH);
    case VIRTIO_BLK_T_GET_ID:
        own->written_bytes = MIN(own->left_bytes, sizeof(disk->serial));
        own->left_bytes = 0;
        block_copy(own, (struct iovec){(void *)disk->serial, own->written_bytes}, true);
        return NVME_SUCCESS;
    default:
        return REFUSE(NVME_INVALID_OPCODE);
    }
}

void block_start(const struct block_disk *disk, struct block_request *own, struct request *request)
{
    uint16_t status = prepare(disk, own, request);
    if (status || !request->kind)
        request_complete(request, status);
    else
        request_admit(request);
}

enum block_outcome block_finish(struct block_request *own, const struct request *request)
{
    uint16_t status = request->status & ~NVME_DO_NOT_RETRY;
    /* A guest never tries again, so it is left waiting until its monitor can reconnect. */
    if (status == NVME_NAMESPACE_NOT_READY || status == NVME_INVALID_NAMESPACE ||
        status == NVME_PATH_INACCESSIBLE)
        return BLOCK_DISK_IS_AWAY;
    if (!status) {
        own->offset += own->part_bytes;
        own->left_bytes -= own->part_bytes;
        own->written_bytes += own->type == VIRTIO_BLK_T_IN ? own->part_bytes : 0;
    }
    if (!status && own->left_bytes) {
        for (size_t left = request->in_region ? own->part_bytes : 0; left;)
            left -= take_piece(own, left).iov_len;
        return BLOCK_GOES_ON;
    }
    *own->status = !status                         ? VIRTIO_BLK_S_OK
                   : status == NVME_INVALID_OPCODE ? VIRTIO_BLK_S_UNSUPP
                                                   : VIRTIO_BLK_S_IOERR;
    own->written_bytes++;
    return BLOCK_ANSWERED;
}
