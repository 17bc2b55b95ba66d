/* The file backend's I/O: through io_uring where the kernel never copies, and else by workers. */
#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "dpdk_app/backend/file/file.h"
#include "dpdk_app/backend/workers.h"
#include "dpdk_app/runtime/core.h"

#ifndef BLKDISCARD
#define BLKDISCARD _IO(0x12, 119)
#endif

enum stage { CHECKING, TRANSFERRING, AWAITING_SYNC, SYNCING_ITSELF };

static struct iovec next_transfer(const struct backend_io *io)
{
    bool moves_data = io->operation == IO_READ || io->operation == IO_WRITE;
    return (struct iovec){moves_data ? io->buffer + io->done_bytes : (uint8_t *)volume_zeroes(),
                          MIN(io->bytes - io->done_bytes, MAX_TRANSFER_BYTES)};
}

/* Takes a count of bytes or a negative errno. Returns an error, or else the bytes still to go. */
static int transferred(struct backend_io *io, int result)
{
    if (result <= 0)
        return result ?: -EIO; /* 0: someone shortened the file */
    io->done_bytes += (uint32_t)result;
    return (int)(io->bytes - io->done_bytes);
}

static void finish(struct backend_io *io, int error)
{
    if (io->stage == TRANSFERRING)
        io->done(io, error);
    else
        sync_end_write(io, io->stage == SYNCING_ITSELF, error);
}

/* ---- Through io_uring ---- */

static void start_direct(struct backend_io *io, int unused);

static void continue_direct(struct backend_io *io, int result)
{
    /* Some kernels pass EAGAIN up, and expect the entry again. */
    bool again = result == -EINTR || result == -EAGAIN;
    if (again || (result = transferred(io, result)) > 0)
        backend_return(io, start_direct, 0);
    else
        finish(io, result);
}

static void start_direct(struct backend_io *io, int unused)
{
    const struct file_state *file = io->volume->state;
    struct io_uring_sqe *entry = uring_entry(&io->origin->uring);
    if (!entry) {
        backend_return(io, start_direct, unused);
        return;
    }
    struct iovec piece = next_transfer(io);
    io_uring_prep_rw(io->operation == IO_READ ? IORING_OP_READ : IORING_OP_WRITE, entry, file->fd,
                     piece.iov_base, piece.iov_len, io->offset + io->done_bytes);
    entry->rw_flags = io->stage == SYNCING_ITSELF ? RWF_DSYNC : 0;
    io->origin->core->awaits_sync |= io->stage != TRANSFERRING;
    io_uring_sqe_set_data(entry, io);
    io->resume = continue_direct;
}

/* ---- By a worker ---- */

static int transfer(struct backend_io *io, int fd)
{
    int result;
    do {
        struct iovec piece = next_transfer(io);
        off_t offset = (off_t)(io->offset + io->done_bytes);
        ssize_t count = TEMP_FAILURE_RETRY(
            (io->operation == IO_READ ? preadv : pwritev)(fd, &piece, 1, offset));
        result = transferred(io, count < 0 ? -errno : (int)count);
    } while (result > 0);
    return result;
}

/* A device can discard without being able to write zeroes, which is all that fallocate asks of it.
 */
static int discard_sectors(const struct backend_io *io, const struct file_state *file)
{
    uint64_t start = roundup(io->offset, file->sector_bytes), end = io->offset + io->bytes;
    end -= end % file->sector_bytes;
    if (start >= end || ioctl(file->fd, BLKDISCARD, (uint64_t[]){start, end - start}) == 0)
        return 0;
    return errno == EOPNOTSUPP ? 0 : -errno;
}

static int clear(struct backend_io *io, const struct file_state *file)
{
    const struct storage_traits *traits = &file->traits;
    bool discards = io->operation == IO_DISCARD;
    if (discards && file->is_device)
        return traits->keeps_blocks ? 0 : discard_sectors(io, file);
    if (!traits->keeps_blocks && (!traits->reserved || file->zeroes_in_place)) {
        bool punch = (discards || io->deallocate) && !traits->reserved;
        int mode = FALLOC_FL_KEEP_SIZE | (punch ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE);
        if (TEMP_FAILURE_RETRY(fallocate(file->fd, mode, (off_t)io->offset, io->bytes)) == 0)
            return 0;
        /* Splitting an extent can need a block, although the data's own are reserved. */
        if (errno != EOPNOTSUPP && errno != EINVAL && !(errno == ENOSPC && traits->reserved))
            return -errno;
    }
    return discards && !traits->discard_zeroes ? 0 : transfer(io, file->fd);
}

int file_run_blocking(struct backend_io *io)
{
    const struct file_state *file = io->volume->state;
    if (io->stage == CHECKING)
        return file_check_presence(io->volume->base ?: io->volume, &(struct stat){0}) >=
                       CONDITION_CLOSED
                   ? -ESTALE
                   : 0;
    return io->operation == IO_READ || io->operation == IO_WRITE ? transfer(io, file->fd)
                                                                 : clear(io, file);
}

/* ---- On the I/O's core ---- */

static void start(struct backend_io *io)
{
    const struct file_state *file = io->volume->state;
    if (io->operation == IO_FLUSH) {
        if (io->volume->write_cache && file->has_cache)
            sync_flush(io);
        else
            io->done(io, 0);
        return;
    }
    io->stage = TRANSFERRING;
    if (io->durable && file->has_cache)
        io->stage = sync_begin_write(io) ? SYNCING_ITSELF : AWAITING_SYNC;
    if (file->traits.direct && (io->operation == IO_READ || io->operation == IO_WRITE))
        start_direct(io, 0);
    else
        workers_submit(io->volume->device->workers, io);
}

void file_resume(struct backend_io *io, int error)
{
    if (io->stage != CHECKING)
        finish(io, error);
    else if (error)
        io->done(io, error);
    else
        start(io);
}

void file_submit(struct backend_io *io, struct backend_core *core)
{
    const struct file_state *file = io->volume->state;
    io->origin = core;
    io->done_bytes = 0;
    io->stage = CHECKING;
    /* A write to the last block would give a file that has been cut short its old size back. */
    bool reaches_end = io->operation != IO_READ && io->offset + io->bytes >= io->volume->bytes;
    if (file->cut_short)
        io->done(io, -ESTALE);
    else if (!file->is_device && (io->operation == IO_FLUSH || reaches_end))
        workers_submit(io->volume->device->workers, io);
    else
        start(io);
}
