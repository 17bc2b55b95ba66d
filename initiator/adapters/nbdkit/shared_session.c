#include "initiator/adapters/nbdkit/shared_session.h"

#include <poll.h>

int shared_session_open(struct shared_session *shared, const char *url,
                        struct laneway_options options)
{
    *shared = (struct shared_session){.info.size = sizeof(shared->info),
                                      .lock = PTHREAD_MUTEX_INITIALIZER,
                                      .has_room = PTHREAD_COND_INITIALIZER};
    for (unsigned i = 0; i < SHARED_SESSION_DEPTH; i++)
        shared->waiters[i] = (struct waiter){PTHREAD_COND_INITIALIZER};
    options.queue_depth = SHARED_SESSION_DEPTH;
    int result = laneway_connect(url, &options, &shared->session);
    if (result < 0)
        return result;
    shared->ready_fd = laneway_fd(shared->session);
    if (shared->ready_fd >= 0)
        return laneway_get_info(shared->session, &shared->info);
    shared_session_close(shared);
    return shared->ready_fd;
}

void shared_session_close(struct shared_session *shared)
{
    laneway_close(shared->session);
}

static struct waiter *take_waiter(struct shared_session *shared)
{
    for (;; pthread_cond_wait(&shared->has_room, &shared->lock)) {
        for (struct waiter *each = shared->waiters; each < shared->waiters + SHARED_SESSION_DEPTH;
             each++) {
            if (!each->taken) {
                each->taken = true;
                each->done = false;
                return each;
            }
        }
    }
}

static void reap_until_done(struct shared_session *shared, const struct waiter *own)
{
    const struct laneway_completion *completions[SHARED_SESSION_DEPTH];
    struct pollfd ready = {.fd = shared->ready_fd, .events = POLLIN};
    shared->has_reaper = true;
    while (!own->done) {
        pthread_mutex_unlock(&shared->lock);
        (void)poll(&ready, 1, -1);
        pthread_mutex_lock(&shared->lock);
        int count = laneway_reap(shared->session, completions, SHARED_SESSION_DEPTH, 0);
        for (int i = 0; i < count; i++) {
            struct waiter *waiter = &shared->waiters[completions[i]->user_data];
            waiter->result = completions[i]->result;
            waiter->done = true;
            pthread_cond_signal(&waiter->wake);
        }
    }
    shared->has_reaper = false;
    for (unsigned i = 0; i < SHARED_SESSION_DEPTH; i++) {
        if (shared->waiters[i].taken && !shared->waiters[i].done) {
            pthread_cond_signal(&shared->waiters[i].wake); /* it reaps next */
            break;
        }
    }
}

int shared_session_run(void *context, const struct transfer *transfer)
{
    struct shared_session *shared = context;
    pthread_mutex_lock(&shared->lock);
    struct waiter *waiter = take_waiter(shared);
    transfer_prepare(shared->session, transfer, (uint64_t)(waiter - shared->waiters));
    laneway_submit(shared->session);
    while (!waiter->done && shared->has_reaper)
        pthread_cond_wait(&waiter->wake, &shared->lock);
    if (!waiter->done)
        reap_until_done(shared, waiter);
    int result = waiter->result;
    waiter->taken = false;
    pthread_cond_signal(&shared->has_room);
    pthread_mutex_unlock(&shared->lock);
    return result;
}
