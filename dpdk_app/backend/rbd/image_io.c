/*
 * The rbd backend's I/O. What fails because the image has a new owner must not reach a host as an
 * error: it waits until the host has been disconnected, and will send it again elsewhere.
 */
#include <errno.h>

#include "dpdk_app/backend/rbd/image.h"

#define EBLOCKLISTED ESHUTDOWN

static void refuse(struct image *image, struct backend_io *io)
{
    io_stack_push(&image->refused, io);
    core_wake(CONTROL_CORE);
}

static void refuse_queued(struct image *image)
{
    for (struct backend_io *io = io_stack_take(&image->queued), *next; io; io = next) {
        next = io->next;
        refuse(image, io);
    }
}

void image_submit(struct backend_io *io, struct backend_core *core)
{
    struct image *image = io->volume->state;
    io->origin = core;
    if (io_stack_push(&image->queued, io))
        sem_post(&image->wake);
    /* A standby's keeper may be waiting for the cluster, and would not look. */
    if (!image->owned)
        refuse_queued(image);
}

void image_disown(struct image *image)
{
    image->owned = false;
    image->must_drop = true;
    refuse_queued(image);
}

bool image_turn_away(struct image *image)
{
    if (!image->refused && !image->must_drop)
        return false;
    image->must_drop = false;
    struct backend_io *io = io_stack_take(&image->refused);
    volume_lost_hook(image->volume);
    for (struct backend_io *next; io; io = next) {
        next = io->next;
        backend_return(io, io->done, -ECANCELED);
    }
    return true;
}

static void finish(struct backend_io *io, ssize_t result)
{
    struct image *image = io->volume->state;
    if (result == -EBLOCKLISTED || result == -EROFS) {
        image->fenced = true;
        sem_post(&image->wake);
        refuse(image, io);
        return;
    }
    bool cut_short = io->operation == IO_READ && result != io->bytes; /* someone shrank it */
    backend_return(io, io->done, result < 0 ? (int)result : cut_short ? -EIO : 0);
}

static void completed(rbd_completion_t completion, void *io)
{
    ssize_t result = rbd_aio_get_return_value(completion);
    rbd_aio_release(completion);
    finish(io, result);
}

/* With no cache, every write is durable when it completes. */
static int start(rbd_image_t image, struct backend_io *io, rbd_completion_t completion)
{
    switch (io->operation) {
    case IO_READ:
        return rbd_aio_read(image, io->offset, io->bytes, (char *)io->buffer, completion);
    case IO_WRITE:
        return rbd_aio_write(image, io->offset, io->bytes, (char *)io->buffer, completion);
    case IO_ZERO:
        return rbd_aio_write_zeroes(image, io->offset, io->bytes, completion, 0, 0);
    case IO_DISCARD:
        return rbd_aio_discard(image, io->offset, io->bytes, completion);
    default:
        return rbd_aio_flush(image, completion);
    }
}

void image_start_queued(struct image *image)
{
    for (struct backend_io *io = io_stack_take(&image->queued), *next; io; io = next) {
        next = io->next;
        rbd_completion_t completion;
        int error = rbd_aio_create_completion(io, completed, &completion);
        if (!error && (error = start(image->session.image, io, completion)) < 0)
            rbd_aio_release(completion);
        if (error < 0)
            finish(io, error);
    }
}
