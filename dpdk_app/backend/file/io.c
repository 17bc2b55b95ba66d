/* The file backend's I/O: through io_uring where the kernel never copies, and else by workers. */
#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "dpdk_app/backend/file/file.h"
#include "dpdk_app/backend/workers.h"

static struct iovec next_transfer(const struct backend_io *io)
{
    return (struct iovec){io->operation == IO_ZERO ? (uint8_t *)volume_zeroes()
                                                   : io->buffer + io->done_bytes,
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

static int synced(struct file_state *file, int result)
{
    if (result)
        file->flush_error = result;
    return file->flush_error;
}

static void start(struct backend_io *io, struct uring *uring)
{
    const struct file_state *file = io->volume->state;
    struct io_uring_sqe *entry = uring_entry(uring);
    if (!entry) {
        io->done(io, -EAGAIN);
        return;
    }
    uint64_t offset = io->offset + io->done_bytes;
    if (io->operation == IO_FLUSH) {
        io_uring_prep_fsync(entry, file->fd, IORING_FSYNC_DATASYNC);
    } else {
        struct iovec piece = next_transfer(io);
        io_uring_prep_rw(io->operation == IO_READ ? IORING_OP_READ : IORING_OP_WRITE, entry,
                         file->fd, piece.iov_base, piece.iov_len, offset);
        entry->rw_flags = io->durable ? RWF_DSYNC : 0;
    }
    io_uring_sqe_set_data(entry, io);
}

void file_complete(struct backend_io *io, struct uring *uring, int result)
{
    struct file_state *file = io->volume->state;
    /* This may be a failed flush of the disk's cache, which a loop device reports only once. */
    if (result == -EIO && io->durable)
        file->flush_error = result;
    if (result != -EINTR)
        result = io->operation == IO_FLUSH ? synced(file, result) : transferred(io, result);
    if (result > 0 || result == -EINTR)
        start(io, uring);
    else
        io->done(io, result);
}

void file_submit(struct backend_io *io, struct backend_core *core)
{
    const struct file_state *file = io->volume->state;
    bool moves_data = io->operation == IO_READ || io->operation == IO_WRITE;
    io->done_bytes = 0;
    if (io->operation == IO_FLUSH || (moves_data && file->direct))
        start(io, &core->uring);
    else
        workers_submit(io->volume->device->workers, io, core);
}

static int transfer(struct backend_io *io, int fd, int write_flags)
{
    int result;
    io->done_bytes = 0;
    do {
        struct iovec piece = next_transfer(io);
        off_t offset = (off_t)(io->offset + io->done_bytes);
        ssize_t count = TEMP_FAILURE_RETRY(io->operation == IO_READ
                                               ? preadv(fd, &piece, 1, offset)
                                               : pwritev2(fd, &piece, 1, offset, write_flags));
        result = transferred(io, count < 0 ? -errno : (int)count);
    } while (result > 0);
    return result;
}

/*
 * A synchronous write that fails may have used up the one report of another write's loss. So a
 * plain one goes first, to meet the errors that lose nothing, such as a full disk. An fdatasync
 * after it would wait for the whole file, and not only for this range.
 */
static int write_buffered(struct backend_io *io, struct file_state *file)
{
    int error = transfer(io, file->fd, 0);
    if (error || !io->durable)
        return error;
    error = transfer(io, file->fd, RWF_DSYNC);
    return error ? synced(file, error) : 0;
}

static int clear(struct backend_io *io, int fd)
{
    bool punch = io->operation == IO_DISCARD || io->deallocate;
    int mode = FALLOC_FL_KEEP_SIZE | (punch ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE);
    if (TEMP_FAILURE_RETRY(fallocate(fd, mode, (off_t)io->offset, io->bytes)) == 0)
        return 0;
    if (errno != EOPNOTSUPP && errno != EINVAL)
        return -errno;
    return io->operation == IO_ZERO ? transfer(io, fd, 0) : 0;
}

int file_run_blocking(struct backend_io *io)
{
    struct file_state *file = io->volume->state;
    if (io->operation == IO_READ)
        return transfer(io, file->fd, 0);
    if (io->operation == IO_WRITE)
        return write_buffered(io, file);
    int error = clear(io, file->fd);
    if (error || !io->durable)
        return error;
    return synced(file, fdatasync(file->fd) ? -errno : 0);
}
