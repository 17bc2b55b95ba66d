/* The file backend's I/O: each operation is a short chain of io_uring requests. */
#include <errno.h>
#include <linux/falloc.h>
#include <sys/uio.h>

#include "dpdk_app/backend/file.h"
#include "dpdk_app/backend/uring.h"

/* The kernel copies cached pages inside the submitting call; larger copies go to its workers. */
#define MAX_INLINE_COPY_BYTES (64 * KIB)

enum stage { STAGE_TRANSFER, STAGE_FALLOCATE, STAGE_SYNC };

static void prepare_transfer(struct io_uring_sqe *entry, const struct backend_io *io,
                             const struct file_state *file)
{
    uint64_t offset = io->offset + io->done_bytes;
    uint32_t bytes = MIN(io->bytes - io->done_bytes, MAX_TRANSFER_BYTES);
    if (io->operation == IO_READ) {
        io_uring_prep_read(entry, file->fd, io->buffer + io->done_bytes, bytes, offset);
    } else {
        const uint8_t *source =
            io->operation == IO_WRITE ? io->buffer + io->done_bytes : volume_zeroes();
        io_uring_prep_write(entry, file->fd, source, bytes, offset);
        entry->rw_flags = io->durable ? RWF_DSYNC : 0;
    }
    if (!file->direct && bytes > MAX_INLINE_COPY_BYTES)
        io_uring_sqe_set_flags(entry, IOSQE_ASYNC);
}

static void start(struct backend_io *io, struct uring *uring, enum stage stage)
{
    const struct file_state *file = io->volume->state;
    struct io_uring_sqe *entry = uring_entry(uring);
    if (!entry) {
        io->done(io, -EAGAIN);
        return;
    }
    io->stage = stage;
    if (stage == STAGE_TRANSFER) {
        prepare_transfer(entry, io, file);
    } else if (stage == STAGE_FALLOCATE) {
        bool punch = io->operation == IO_DISCARD || io->deallocate;
        int mode = FALLOC_FL_KEEP_SIZE | (punch ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE);
        io_uring_prep_fallocate(entry, file->fd, mode, (off_t)io->offset, io->bytes);
    } else {
        io_uring_prep_fsync(entry, file->fd, IORING_FSYNC_DATASYNC);
    }
    io_uring_sqe_set_data(entry, io);
}

void file_submit(struct backend_io *io, struct uring *uring)
{
    static const enum stage first_stage[] = {[IO_READ] = STAGE_TRANSFER,
                                             [IO_WRITE] = STAGE_TRANSFER,
                                             [IO_FLUSH] = STAGE_SYNC,
                                             [IO_ZERO] = STAGE_FALLOCATE,
                                             [IO_DISCARD] = STAGE_FALLOCATE};
    io->done_bytes = 0;
    start(io, uring, first_stage[io->operation]);
}

static void transfer_done(struct backend_io *io, struct uring *uring, int result)
{
    struct file_state *file = io->volume->state;
    if (result <= 0) {
        /* A synchronous write may have used up the one report of another write's loss. */
        if (result && io->durable && !file->direct)
            file->flush_error = result;
        io->done(io, result ? result : -EIO); /* 0: someone shortened the file */
        return;
    }
    io->done_bytes += (uint32_t)result;
    if (io->done_bytes < io->bytes)
        start(io, uring, STAGE_TRANSFER);
    else
        io->done(io, 0);
}

static void fallocate_done(struct backend_io *io, struct uring *uring, int result)
{
    bool unsupported = result == -EOPNOTSUPP || result == -EINVAL;
    if (unsupported && io->operation == IO_ZERO)
        start(io, uring, STAGE_TRANSFER);
    else if (result == 0 && io->durable)
        start(io, uring, STAGE_SYNC);
    else
        io->done(io, unsupported ? 0 : result);
}

void file_complete(struct backend_io *io, struct uring *uring, int result)
{
    struct file_state *file = io->volume->state;
    if (result == -EINTR) {
        start(io, uring, io->stage);
    } else if (io->stage == STAGE_TRANSFER) {
        transfer_done(io, uring, result);
    } else if (io->stage == STAGE_FALLOCATE) {
        fallocate_done(io, uring, result);
    } else {
        if (result)
            file->flush_error = result;
        io->done(io, file->flush_error);
    }
}
