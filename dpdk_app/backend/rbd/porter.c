/*
 * The rbd backend's I/O. librbd answers some commands from its own map of the image, without asking
 * Ceph, so none starts or succeeds unless the lease holds. What cannot be finished here goes back
 * with -EREMOTE, and its host sends it elsewhere.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/backend/rbd/image.h"

#define EBLOCKLISTED ESHUTDOWN
#define LEASE_CHECK_INTERVAL_NS (50 * NS_PER_MS)

enum { STAGE_DATA, STAGE_NOTE };

/* It has a read's data itself, as Ceph may deliver that long after the command has gone back. */
struct flight {
    struct list link;
    struct image *image;
    struct backend_io *io; /* NULL once it is abandoned */
    char data[];
};

static void refuse(struct backend_io *io)
{
    backend_return(io, io->done, -EREMOTE);
}

static void enqueue(struct backend_io *io, struct backend_core *core, uint8_t stage)
{
    struct image *image = io->volume->state;
    io->origin = core;
    io->stage = stage;
    if (io_stack_push(&image->queued, io))
        sem_post(&image->porter_wake);
}

void image_submit(struct backend_io *io, struct backend_core *core)
{
    enqueue(io, core, STAGE_DATA);
}

void image_keep_note(struct backend_io *io, struct backend_core *core)
{
    enqueue(io, core, STAGE_NOTE);
}

/* ---- The lease ---- */

/* A reader has no lock that another could take. */
static bool has_lease(const struct image *image)
{
    return !image->is_fenced && (image->address.read_only || monotonic_ns() < image->lease_ends_ns);
}

static void abandon_flights(struct image *image)
{
    pthread_mutex_lock(&image->flights_lock);
    LIST_EACH (flight, &image->flights, struct flight, link) {
        if (flight->io)
            refuse(flight->io);
        flight->io = NULL;
    }
    pthread_mutex_unlock(&image->flights_lock);
}

static void end_tenure(struct image *image)
{
    if (!atomic_exchange(&image->tenure, 0))
        return;
    image_announce(image);
    sem_post(&image->keeper_wake);
}

/* The clock is read first, so a thread that is stopped in between only shortens the lease. */
static void check_lease(struct image *image)
{
    uint64_t now_ns = monotonic_ns();
    bool had_one = image->lease_ends_ns != 0;
    int age_ms = image->is_watching && image->meeting.watch
                     ? rados_watch_check(image->session.pool, image->meeting.watch)
                     : -ENOTCONN;
    if (age_ms >= 0)
        image->lease_ends_ns = now_ns + LEASE_NS - age_ms * NS_PER_MS;
    if (has_lease(image))
        return;
    if (had_one && !image->is_fenced)
        image->troubled_ns = now_ns;
    end_tenure(image);
    abandon_flights(image);
}

void porter_stop_serving(struct image *image, bool abandons)
{
    pthread_mutex_lock(&image->porter_lock);
    end_tenure(image);
    if (abandons)
        abandon_flights(image);
    pthread_mutex_unlock(&image->porter_lock);
}

bool porter_serve(struct image *image, uint32_t tenure)
{
    pthread_mutex_lock(&image->porter_lock);
    check_lease(image);
    bool serves = has_lease(image);
    image->tenure = serves ? tenure : 0;
    pthread_mutex_unlock(&image->porter_lock);
    image_announce(image);
    return serves;
}

void porter_set_watching(struct image *image, bool is_watching)
{
    pthread_mutex_lock(&image->porter_lock);
    image->is_watching = is_watching;
    pthread_mutex_unlock(&image->porter_lock);
}

bool porter_is_idle(struct image *image)
{
    pthread_mutex_lock(&image->flights_lock);
    bool is_idle = list_empty(&image->flights);
    pthread_mutex_unlock(&image->flights_lock);
    return is_idle;
}

/* ---- I/O ---- */

static int error_of(const struct flight *flight, ssize_t result)
{
    const struct backend_io *io = flight->io;
    if (!has_lease(flight->image))
        return -EREMOTE;
    if (result < 0 || io->operation != IO_READ)
        return (int)MIN(result, 0);
    memcpy(io->buffer, flight->data, io->bytes);
    return result == io->bytes ? 0 : -EIO; /* someone has shrunk it */
}

static void land(struct flight *flight, ssize_t result)
{
    struct image *image = flight->image;
    pthread_mutex_lock(&image->flights_lock);
    if (result == -EBLOCKLISTED || result == -EROFS) {
        image->is_fenced = true;
        sem_post(&image->porter_wake);
        sem_post(&image->keeper_wake);
    }
    int error = flight->io ? error_of(flight, result) : 0;
    if (error == -EREMOTE) /* a note may have been stored, which only a new tenure would read */
        end_tenure(image);
    if (flight->io)
        backend_return(flight->io, flight->io->done, error);
    list_remove(&flight->link);
    pthread_mutex_unlock(&image->flights_lock);
    free(flight);
}

static void data_moved(rbd_completion_t completion, void *flight)
{
    ssize_t result = rbd_aio_get_return_value(completion);
    rbd_aio_release(completion);
    land(flight, result);
}

static void note_kept(rados_completion_t completion, void *flight)
{
    int result = rados_aio_get_return_value(completion);
    rados_aio_release(completion);
    land(flight, result);
}

/* With no cache, every write is durable when it completes. */
static int call_librbd(rbd_image_t image, struct flight *flight, rbd_completion_t completion)
{
    const struct backend_io *io = flight->io;
    switch (io->operation) {
    case IO_READ:
        return rbd_aio_read(image, io->offset, io->bytes, flight->data, completion);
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

static int launch(struct image *image, struct flight *flight)
{
    const struct backend_io *io = flight->io;
    void *completion;
    int error;
    if (io->stage == STAGE_DATA) {
        error = rbd_aio_create_completion(flight, data_moved, &completion);
        if (!error && (error = call_librbd(image->session.image, flight, completion)) < 0)
            rbd_aio_release(completion);
    } else {
        error = rados_aio_create_completion2(flight, note_kept, &completion);
        if (!error &&
            (error = rados_aio_setxattr(image->session.pool, image->meeting.object, completion,
                                        NOTE_ATTRIBUTE, (char *)io->buffer, io->bytes)) < 0)
            rados_aio_release(completion);
    }
    return error;
}

static void start(struct image *image, struct backend_io *io)
{
    if (!image->tenure || io->tenure != image->tenure || !has_lease(image)) {
        refuse(io);
        return;
    }
    struct flight *flight = malloc(sizeof(*flight) + (io->operation == IO_READ ? io->bytes : 0));
    if (!flight) {
        backend_return(io, io->done, -ENOMEM);
        return;
    }
    *flight = (struct flight){.image = image, .io = io};
    pthread_mutex_lock(&image->flights_lock);
    list_append(&image->flights, &flight->link);
    pthread_mutex_unlock(&image->flights_lock);
    int error = launch(image, flight);
    if (error < 0)
        land(flight, error);
}

void *porter_run(void *argument)
{
    struct image *image = argument;
    for (uint64_t check_due_ns = 0; !image->porter_ends;) {
        pthread_mutex_lock(&image->porter_lock);
        if (monotonic_ns() >= check_due_ns || !has_lease(image)) {
            check_lease(image);
            check_due_ns = monotonic_ns() + LEASE_CHECK_INTERVAL_NS;
        }
        for (struct backend_io *io = io_stack_take(&image->queued), *next; io; io = next) {
            next = io->next;
            start(image, io);
        }
        pthread_mutex_unlock(&image->porter_lock);
        uint64_t now_ns = monotonic_ns(), ends_ns = image->lease_ends_ns;
        await_until(&image->porter_wake,
                    MIN(now_ns + WATCH_RENEWAL_NS, ends_ns > now_ns ? ends_ns : UINT64_MAX));
    }
    return NULL;
}
