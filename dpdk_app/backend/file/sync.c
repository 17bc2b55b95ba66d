/*
 * Makes a file's writes durable, with one sync for all that finished during the last. Only one
 * runs at a time: Linux reports a loss once, so of two that overlapped, one could succeed.
 */
#include <errno.h>
#include <unistd.h>

#include "dpdk_app/backend/file/file.h"

static void start_sync(struct backend_io *first, int unused);

/* The caller holds `syncing`. The next sync runs on the core of the first that waits for it. */
static void pass_on(struct file_state *file)
{
    do {
        struct backend_io *first = io_stack_take(&file->unsynced);
        if (first) {
            first->batch = first->next;
            backend_return(first, start_sync, 0);
            return;
        }
        file->syncing = false;
    } while (file->unsynced && !atomic_exchange(&file->syncing, true));
}

static void note_loss(const struct backend_io *io, int error)
{
    struct file_state *file = io->volume->state;
    file->loss_count++;
    /* Only with a cache can that have been a write that was acknowledged. */
    if (io->volume->write_cache)
        file->flush_error = error;
}

/* A sync that failed while a write was under way may have been the only report of its loss. */
static int outcome(const struct backend_io *io, uint64_t loss_count, int flush_error)
{
    if (io->operation == IO_FLUSH)
        return flush_error;
    return io->losses_before == loss_count ? 0 : -EIO;
}

static void synced(struct backend_io *first, int error)
{
    struct file_state *file = first->volume->state;
    if (error == -EINTR || error == -EAGAIN) {
        backend_return(first, start_sync, 0);
        return;
    }
    if (error)
        note_loss(first, error);
    uint64_t loss_count = file->loss_count;
    int flush_error = file->flush_error;
    pass_on(file); /* first, as the volume may close once its last I/O has finished */
    for (struct backend_io *io = first->batch, *next; io; io = next) {
        next = io->next;
        backend_return(io, io->done, error ?: outcome(io, loss_count, flush_error));
    }
    first->done(first, error ?: outcome(first, loss_count, flush_error));
}

static void start_sync(struct backend_io *first, int unused)
{
    (void)unused;
    submitters_add(&first->origin->submitters,
                   &((struct file_state *)first->volume->state)->sync_line, first);
}

void sync_run(struct backend_io **batch, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        const struct file_state *file = batch[i]->volume->state;
        backend_return(batch[i], synced, fdatasync(file->fd) == 0 ? 0 : -errno);
    }
}

void sync_flush(struct backend_io *io)
{
    struct file_state *file = io->volume->state;
    /* It cannot finish before this returns, because that happens on this core. */
    io_stack_push(&file->unsynced, io);
    if (!atomic_exchange(&file->syncing, true))
        pass_on(file);
}

/* A write that is alone saves a trip to the disk, which may be able to write it through. */
bool sync_begin_write(struct backend_io *io)
{
    struct file_state *file = io->volume->state;
    io->losses_before = file->loss_count;
    return !file->writing_count++ && io->operation == IO_WRITE && file->syncs_own_write &&
           !atomic_exchange(&file->syncing, true);
}

void sync_end_write(struct backend_io *io, bool synced_itself, int result)
{
    struct file_state *file = io->volume->state;
    file->writing_count--;
    if (synced_itself) {
        /* This may be a failed flush of the disk's cache, which a loop device reports only once. */
        if (result == -EIO)
            note_loss(io, result);
        pass_on(file);
    }
    if (result || synced_itself)
        io->done(io, MIN(result, 0));
    else
        sync_flush(io);
}
