#include "dpdk_app/backend/aio.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CONTEXT_EVENTS = 256, RESULTS_PER_POLL = 64 };

/* What a context's number points to. The kernel keeps this layout, but has no header for it. */
struct aio_ring {
    unsigned id, event_count;
    atomic_uint head, tail;
    unsigned magic, features[2], header_bytes;
    struct io_event events[];
};

static void clear_signal(struct watcher *watcher, uint32_t epoll_events)
{
    (void)epoll_events;
    (void)eventfd_read(CONTAINER_OF(watcher, struct aio, watcher)->event_fd, &(eventfd_t){0});
}

bool aio_start(struct aio *aio)
{
    *aio = (struct aio){.growing = PTHREAD_MUTEX_INITIALIZER,
                        .event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                        .watcher = {clear_signal}};
    return aio->event_fd >= 0;
}

void aio_stop(struct aio *aio)
{
    close(aio->event_fd); /* the contexts go with the process, which waits for them only once */
}

static bool add_context(struct aio *aio, unsigned index)
{
    pthread_mutex_lock(&aio->growing);
    if (aio->context_count == index && index < MAX_AIO_CONTEXTS &&
        syscall(SYS_io_setup, CONTEXT_EVENTS, &aio->contexts[index].ring) == 0)
        aio->context_count++;
    pthread_mutex_unlock(&aio->growing);
    return aio->context_count > index;
}

static struct aio_context *reserve(struct aio *aio, unsigned count)
{
    for (unsigned i = 0; i < aio->context_count || add_context(aio, i); i++) {
        struct aio_context *context = &aio->contexts[i];
        if (atomic_fetch_add(&context->used_count, count) + count <= CONTEXT_EVENTS)
            return context;
        context->used_count -= count;
    }
    return NULL;
}

int aio_submit(struct aio *aio, struct iocb **blocks, unsigned count)
{
    struct aio_context *context = reserve(aio, count);
    if (!context)
        return -EAGAIN;
    for (unsigned i = 0; i < count; i++) {
        blocks[i]->aio_flags = IOCB_FLAG_RESFD;
        blocks[i]->aio_resfd = aio->event_fd;
    }
    aio->in_flight += count;
    int taken = (int)syscall(SYS_io_submit, context->ring, (long)count, blocks), error = errno;
    unsigned left_count = count - MAX(taken, 0);
    if (left_count) {
        aio->in_flight -= left_count;
        context->used_count -= left_count;
    }
    return taken < 0 ? -error : taken;
}

static bool has_result(const struct aio_ring *ring)
{
    return atomic_load_explicit(&ring->tail, memory_order_acquire) !=
           atomic_load_explicit(&ring->head, memory_order_relaxed);
}

bool aio_poll(struct aio *aio)
{
    if (!atomic_load_explicit(&aio->in_flight, memory_order_relaxed))
        return false;
    bool any = false;
    for (unsigned i = 0; i < aio->context_count; i++) {
        struct aio_ring *ring = aio->contexts[i].ring;
        unsigned count = 0;
        for (; count < RESULTS_PER_POLL && has_result(ring); count++) {
            unsigned head = ring->head;
            struct io_event event = ring->events[head];
            atomic_store_explicit(&ring->head, head + 1 < ring->event_count ? head + 1 : 0,
                                  memory_order_release);
            /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel keeps it as a number */
            struct backend_io *io = (struct backend_io *)(uintptr_t)event.data;
            io->resume(io, (int)event.res);
        }
        if (count) {
            aio->contexts[i].used_count -= count;
            aio->in_flight -= count;
            any = true;
        }
    }
    return any;
}

bool aio_doze(struct aio *aio, struct core *core, bool dozing)
{
    if (aio->dozing)
        core_unwatch(core, aio->event_fd);
    aio->dozing = false;
    if (!dozing)
        return false;
    clear_signal(&aio->watcher, 0);
    aio->dozing = core_watch(core, aio->event_fd, EPOLLIN, &aio->watcher);
    bool any = !aio->dozing;
    for (unsigned i = 0; i < aio->context_count; i++)
        any |= has_result(aio->contexts[i].ring);
    return any;
}
