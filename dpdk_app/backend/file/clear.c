/* Zeroes and discards ranges of a file, on a worker. What is empty already costs next to nothing.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "dpdk_app/backend/file/file.h"

enum { MAPPED_EXTENTS = 32 };

/* A device can discard without being able to write zeroes, which is all that fallocate asks. */
static int discard_sectors(const struct backend_io *io, const struct file_state *file)
{
    uint64_t start = roundup(io->offset, file->sector_bytes), end = io->offset + io->bytes;
    end -= end % file->sector_bytes;
    if (start < end && ioctl(file->fd, BLKDISCARD, (uint64_t[]){start, end - start}) == 0)
        return 0;
    return start >= end || errno == EOPNOTSUPP ? CLEAR_NEEDED_NOTHING : -errno;
}

/* Whether a discard would neither free a block, nor change what a read finds. */
static bool is_empty(const struct backend_io *io, const struct file_state *file)
{
    union {
        struct fiemap map;
        uint8_t bytes[sizeof(struct fiemap) + MAPPED_EXTENTS * sizeof(struct fiemap_extent)];
    } asked = {.bytes = {0}};
    asked.map.fm_start = io->offset;
    asked.map.fm_length = io->bytes;
    asked.map.fm_extent_count = MAPPED_EXTENTS;
    bool mapped = ioctl(file->fd, FS_IOC_FIEMAP, &asked) == 0;
    unsigned count = asked.map.fm_mapped_extents;
    if (file->traits.reserved) {
        for (unsigned i = 0; i < count; i++)
            mapped &= (asked.map.fm_extents[i].fe_flags & FIEMAP_EXTENT_UNWRITTEN) != 0;
        return mapped && count < MAPPED_EXTENTS;
    }
    /* A hole that is not known to be durable must still be synced. */
    if (count || (io->durable && (io->volume->write_cache || file->loss_count)))
        return false;
    off_t data_offset = lseek(file->fd, (off_t)io->offset, SEEK_DATA);
    return data_offset < 0 ? errno == ENXIO : (uint64_t)data_offset >= io->offset + io->bytes;
}

int file_clear(struct backend_io *io)
{
    const struct file_state *file = io->volume->state;
    const struct storage_traits *traits = &file->traits;
    bool discards = io->operation == IO_DISCARD;
    if (discards && file->is_device)
        return traits->keeps_blocks ? CLEAR_NEEDED_NOTHING : discard_sectors(io, file);
    if (!traits->keeps_blocks && (!traits->reserved || file->zeroes_in_place)) {
        if (discards && is_empty(io, file))
            return CLEAR_NEEDED_NOTHING;
        bool punch = (discards || io->deallocate) && !traits->reserved;
        int mode = FALLOC_FL_KEEP_SIZE | (punch ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE);
        if (TEMP_FAILURE_RETRY(fallocate(file->fd, mode, (off_t)io->offset, io->bytes)) == 0)
            return 0;
        /* Splitting an extent can need a block, although the data's own are reserved. */
        if (errno != EOPNOTSUPP && errno != EINVAL && !(errno == ENOSPC && traits->reserved))
            return -errno;
    }
    return discards && !traits->discard_zeroes ? CLEAR_NEEDED_NOTHING : file_transfer(io, 0);
}
