/*
 * The spdk backend's I/O. Data moves on the core that asked. Flushing, zeroing and discarding go to
 * the steward, because the aio module does them by system calls that block.
 */
#include "dpdk_app/backend/spdk/bdev.h"
#include "dpdk_app/backend/spdk/framework.h"
#include "dpdk_app/backend/spdk/runners.h"

/* ---- On the steward ---- */

static int bdev_flush(const struct bdev_state *state, spdk_bdev_io_completion_cb done,
                      void *argument)
{
    return spdk_bdev_flush_blocks(state->flushed, state->flush_channel, 0,
                                  spdk_bdev_get_num_blocks(spdk_bdev_desc_get_bdev(state->flushed)),
                                  done, argument);
}

static bool wants_flush(const struct backend_io *io)
{
    const struct bdev_state *state = io->volume->state;
    return state->flushed && (io->durable || io->operation == IO_FLUSH);
}

static void give_back(struct backend_io *io, int error)
{
    backend_return(io, io->done, error);
}

/* SPDK runs short of requests only for a moment, so `again` follows what is queued now. */
static void note_start(struct backend_io *io, int error, spdk_msg_fn again)
{
    if (!error)
        STEWARD->in_flight++;
    else if (error == -ENOMEM)
        spdk_thread_send_msg(STEWARD->thread, again, io);
    else
        give_back(io, error);
}

static void flushed(struct spdk_bdev_io *request, bool succeeded, void *io)
{
    spdk_bdev_free_io(request);
    STEWARD->in_flight--;
    give_back(io, succeeded ? 0 : -EIO);
}

static void flush(void *argument)
{
    struct backend_io *io = argument;
    note_start(io, bdev_flush(io->volume->state, flushed, io), flush);
}

static void cleared(struct spdk_bdev_io *request, bool succeeded, void *io)
{
    spdk_bdev_free_io(request);
    STEWARD->in_flight--;
    if (succeeded && wants_flush(io))
        flush(io);
    else
        give_back(io, succeeded ? 0 : -EIO);
}

static void clear(void *argument)
{
    struct backend_io *io = argument;
    const struct bdev_state *state = io->volume->state;
    int error = (io->operation == IO_ZERO ? spdk_bdev_write_zeroes : spdk_bdev_unmap)(
        state->descriptor, state->channels[0], io->offset, io->bytes, cleared, io);
    note_start(io, error, clear);
}

/* ---- On a data core ---- */

static void transfer(void *argument);

static struct runner *runner_of(const struct backend_io *io)
{
    return &runners[io->origin->core->index];
}

static uint32_t bounced_bytes(const struct backend_io *io)
{
    return MIN(io->bytes - io->done_bytes, framework_buffer_bytes());
}

static void drop_bounce(struct backend_io *io)
{
    if (io->bounce)
        spdk_iobuf_put(&runner_of(io)->buffers, io->bounce, bounced_bytes(io));
    io->bounce = NULL;
}

static void end_transfer(struct backend_io *io, int error)
{
    runner_of(io)->in_flight--;
    if (!error && wants_flush(io))
        steward_post(flush, io);
    else
        io->done(io, error);
}

static void transferred(struct spdk_bdev_io *request, bool succeeded, void *argument)
{
    struct backend_io *io = argument;
    spdk_bdev_free_io(request);
    uint32_t bytes = io->bounce ? bounced_bytes(io) : io->bytes;
    if (io->bounce && succeeded && io->operation == IO_READ)
        memcpy(io->buffer + io->done_bytes, io->bounce, bytes);
    drop_bounce(io);
    io->done_bytes += bytes;
    if (succeeded && io->done_bytes < io->bytes)
        transfer(io);
    else
        end_transfer(io, succeeded ? 0 : -EIO);
}

static int start_transfer(struct backend_io *io)
{
    const struct bdev_state *state = io->volume->state;
    uint32_t bytes = io->bytes;
    if (state->needs_own_memory || ((uintptr_t)io->buffer & state->alignment_mask)) {
        bytes = bounced_bytes(io);
        io->bounce = spdk_iobuf_get(&runner_of(io)->buffers, bytes, NULL, NULL);
        if (!io->bounce)
            return -ENOMEM;
        if (io->operation == IO_WRITE)
            memcpy(io->bounce, io->buffer + io->done_bytes, bytes);
    }
    return (io->operation == IO_READ ? spdk_bdev_read : spdk_bdev_write)(
        state->descriptor, state->channels[io->origin->core->index], io->bounce ?: io->buffer,
        io->offset + io->done_bytes, bytes, transferred, io);
}

static void transfer(void *argument)
{
    struct backend_io *io = argument;
    int error = start_transfer(io);
    if (!error)
        return;
    drop_bounce(io);
    if (error == -ENOMEM)
        spdk_thread_send_msg(runner_of(io)->thread, transfer, io);
    else
        end_transfer(io, error);
}

void bdev_submit(struct backend_io *io, struct backend_core *core)
{
    const struct bdev_state *state = io->volume->state;
    io->origin = core;
    if (io->operation == IO_READ || io->operation == IO_WRITE) {
        if (state->reads_nothing && io->operation == IO_READ)
            memset(io->buffer, 0, io->bytes);
        io->done_bytes = 0;
        io->bounce = NULL;
        runner_of(io)->in_flight++;
        transfer(io);
    } else if (io->operation == IO_ZERO || (io->operation == IO_DISCARD && state->can_discard)) {
        steward_post(clear, io);
    } else if (wants_flush(io)) {
        steward_post(flush, io);
    } else {
        io->done(io, 0);
    }
}
