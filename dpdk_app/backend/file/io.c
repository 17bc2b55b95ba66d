/* The file backend's I/O. Whatever may sleep goes to the core's submitters or the disk's workers.
 */
#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

#include "dpdk_app/backend/file/file.h"
#include "dpdk_app/backend/file/headroom.h"
#include "dpdk_app/backend/workers.h"

enum stage { CHECKING, ASKING_FOR_SPACE, TRANSFERRING, AWAITING_SYNC, SYNCING_ITSELF };

/* For EAGAIN. After about 10 s, the host is told to try again. */
enum { MAX_RETRIES = 1000, RETRY_PAUSE_US = 10000 };

static int flags_of(const struct backend_io *io)
{
    return io->stage == SYNCING_ITSELF ? RWF_DSYNC : 0;
}

/* Takes a count of bytes or a negative errno. Returns an error, or else whether more is to go. */
static int transferred(struct backend_io *io, int result)
{
    if (result <= 0)
        return result ?: -ESTALE; /* 0: someone shortened the file */
    io->done_bytes += (uint32_t)result;
    return io->done_bytes < io->bytes;
}

/* What is left of its data, or the next of its zeroes. Returns how many pieces. */
static int list_pieces(const struct backend_io *io, struct iovec pieces[MAX_DATA_PIECES])
{
    size_t left_bytes = MIN(io->bytes - io->done_bytes, MAX_TRANSFER_BYTES);
    if (!io->scattered) {
        *pieces = (struct iovec){io_moves_data(io) ? io->buffer + io->done_bytes
                                                   : (uint8_t *)volume_zeroes(),
                                 left_bytes};
        return 1;
    }
    int count = 0;
    for (size_t i = 0, skipped_bytes = io->done_bytes; left_bytes; i++) {
        struct iovec piece = i ? io->scattered->rest[i - 1] : io->scattered->first;
        size_t start = MIN(skipped_bytes, piece.iov_len),
               bytes = MIN(piece.iov_len - start, left_bytes);
        skipped_bytes -= start;
        left_bytes -= bytes;
        pieces[count] = (struct iovec){(uint8_t *)piece.iov_base + start, bytes};
        count += bytes != 0;
    }
    return count;
}

int file_transfer(struct backend_io *io, int flags)
{
    const struct file_state *file = io->volume->state;
    int result;
    do {
        struct iovec pieces[MAX_DATA_PIECES];
        int piece_count = list_pieces(io, pieces);
        off_t offset = (off_t)(io->offset + io->done_bytes);
        ssize_t count = TEMP_FAILURE_RETRY((io->operation == IO_READ ? preadv2 : pwritev2)(
            file->fd, pieces, piece_count, offset, flags));
        result = transferred(io, count < 0 ? -errno : (int)count);
    } while (result > 0);
    return result;
}

static void finish(struct backend_io *io, int result)
{
    struct file_state *file = io->volume->state;
    if (!io_moves_data(io))
        file->clearing_count--;
    if (io->is_charged)
        headroom_settle(file->headroom, io);
    if (io->stage == TRANSFERRING)
        io->done(io, MIN(result, 0));
    else
        sync_end_write(io, io->stage == SYNCING_ITSELF, result);
}

static void give_to_workers(struct backend_io *io, int unused)
{
    (void)unused;
    workers_submit(io->volume->device->workers, io);
}

/* ---- On a submitter ---- */

/* The workers do the rest of a short transfer, and all for which the kernel has no room. */
static void aio_finished(struct backend_io *io, int result)
{
    if (result == -EINTR || result == -EAGAIN || (result = transferred(io, result)) > 0)
        give_to_workers(io, 0);
    else
        finish(io, result);
}

static void submit_blocks(struct backend_io **batch, struct iocb **blocks, unsigned count)
{
    for (unsigned done = 0; done < count;) {
        int taken = aio_submit(&batch[done]->origin->aio, blocks + done, count - done);
        if (taken < 0)
            backend_return(batch[done], aio_finished, taken);
        done += MAX(taken, 1);
    }
}

static void submit_direct(struct backend_io **batch, unsigned count)
{
    struct iocb blocks[MAX_SUBMITTED_BATCH], *pointers[MAX_SUBMITTED_BATCH];
    struct iovec pieces[4 * MAX_DATA_PIECES];
    unsigned first = 0, piece_count = 0;
    for (unsigned i = 0; i < count; i++) {
        struct backend_io *io = batch[i];
        bool reads = io->operation == IO_READ;
        io->resume = aio_finished;
        blocks[i] = (struct iocb){.aio_data = (uintptr_t)io,
                                  .aio_lio_opcode = reads ? IOCB_CMD_PREAD : IOCB_CMD_PWRITE,
                                  .aio_fildes = ((const struct file_state *)io->volume->state)->fd,
                                  .aio_buf = (uintptr_t)io->buffer,
                                  .aio_nbytes = io->bytes,
                                  .aio_offset = (int64_t)io->offset,
                                  .aio_rw_flags = flags_of(io)};
        pointers[i] = &blocks[i];
        if (!io->scattered)
            continue;
        if (piece_count + MAX_DATA_PIECES > ARRAY_LENGTH(pieces)) {
            submit_blocks(batch + first, pointers + first, i - first);
            first = i;
            piece_count = 0;
        }
        blocks[i].aio_lio_opcode = reads ? IOCB_CMD_PREADV : IOCB_CMD_PWRITEV;
        blocks[i].aio_buf = (uintptr_t)&pieces[piece_count];
        blocks[i].aio_nbytes = list_pieces(io, &pieces[piece_count]);
        piece_count += blocks[i].aio_nbytes;
    }
    submit_blocks(batch + first, pointers + first, count - first);
}

static void run_through_cache(struct backend_io *io)
{
    struct file_state *file = io->volume->state;
    bool waits = io->operation == IO_WRITE || file->routes[IO_READ] == ON_CORE;
    int error = file_transfer(io, waits ? 0 : RWF_NOWAIT);
    if (!waits && error == -EOPNOTSUPP)
        file->routes[IO_READ] = BY_WORKERS;
    backend_return(io, !waits && error ? give_to_workers : finish, error);
}

static void run_line(struct backend_io **batch, unsigned count)
{
    const struct file_state *file = batch[0]->volume->state;
    if (file->routes[batch[0]->operation] == BY_AIO) {
        submit_direct(batch, count);
        return;
    }
    for (unsigned i = 0; i < count; i++)
        run_through_cache(batch[i]);
}

/* ---- On a worker ---- */

int file_run_blocking(struct backend_io *io)
{
    const struct file_state *file = io->volume->state;
    if (io->retry_count > 1)
        usleep(RETRY_PAUSE_US);
    if (io->stage == ASKING_FOR_SPACE)
        return headroom_ask(file->headroom, io, file->fd);
    if (io->stage == CHECKING)
        return file_check_presence(io->volume->base ?: io->volume, &(struct stat){0}) >=
                       CONDITION_CLOSED
                   ? -ESTALE
                   : 0;
    return io_moves_data(io) ? file_transfer(io, flags_of(io)) : file_clear(io);
}

/* ---- On the I/O's core ---- */

static void start(struct backend_io *io)
{
    struct file_state *file = io->volume->state;
    if (io->operation == IO_FLUSH) {
        if (io->volume->write_cache && file->has_cache)
            sync_flush(io);
        else
            io->done(io, 0);
        return;
    }
    if (file->headroom && io->stage == CHECKING && !headroom_charge(file->headroom, io)) {
        io->stage = ASKING_FOR_SPACE;
        give_to_workers(io, 0);
        return;
    }
    io->stage = TRANSFERRING;
    if (io->durable && file->has_cache)
        io->stage = sync_begin_write(io) ? SYNCING_ITSELF : AWAITING_SYNC;
    if (!io_moves_data(io))
        file->clearing_count++;
    enum route route = io_moves_data(io) ? file->routes[io->operation] : BY_WORKERS;
    if (route == BY_WORKERS)
        give_to_workers(io, 0);
    else if (route == ON_CORE && !file->clearing_count) /* a worker may hold the file's locks */
        finish(io, file_transfer(io, 0));
    else
        submitters_add(&io->origin->submitters, &file->lines[io->operation], io);
}

void file_resume(struct backend_io *io, int error)
{
    if (error == -EAGAIN && io->retry_count++ < MAX_RETRIES)
        give_to_workers(io, 0);
    else if (io->stage >= TRANSFERRING)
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
    io->done_bytes = io->retry_count = 0;
    io->is_charged = false;
    io->stage = CHECKING;
    /* A write to the last block would give a file that has been cut short its old size back. */
    bool reaches_end = io->operation != IO_READ && io->offset + io->bytes >= io->volume->bytes;
    if (file->cut_short)
        io->done(io, -ESTALE);
    else if (!file->is_device && (io->operation == IO_FLUSH || reaches_end))
        give_to_workers(io, 0);
    else
        start(io);
}

void file_init_lines(struct file_state *file)
{
    file->lines[IO_READ].run = file->lines[IO_WRITE].run = run_line;
    file->sync_line.run = sync_run;
}
