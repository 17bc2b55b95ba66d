#include "initiator/lib/keep_alive.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "initiator/lib/thread.h"

struct keep_alive {
    struct controller *controller;
    int io_fds[LANE_COUNT];
    uint32_t interval_ms, patience_ms;
    pthread_t thread;
    pid_t pid; /* a forked child lacks the thread */

    pthread_mutex_t lock; /* over the admin queue, and `stopping` */
    pthread_cond_t wake;
    bool stopping;
    atomic_bool failed;
    struct failure why;
    struct workspace workspace;
};

static int execute(struct keep_alive *keeper, struct nvme_command entry, void *data,
                   uint32_t data_bytes)
{
    int status = keeper->failed
                     ? -1
                     : queue_execute(keeper->controller->admin, entry, data, data_bytes, NULL);
    if (status > 0 && entry.opcode == NVME_ADMIN_KEEP_ALIVE) {
        failure_set(&keeper->why, -ECONNRESET, "the target refused Keep Alive with status %#x",
                    status);
        status = -1;
    }
    if (status < 0) {
        keeper->failed = true;
        for (unsigned lane = 0; lane < LANE_COUNT; lane++)
            (void)shutdown(keeper->io_fds[lane], SHUT_RDWR);
    }
    return status;
}

static void *run(void *argument)
{
    struct keep_alive *keeper = argument;
    pthread_mutex_lock(&keeper->lock);
    while (!keeper->stopping && !keeper->failed) {
        struct timespec due = timespec_of(monotonic_ns() + keeper->interval_ms * NS_PER_MS);
        if (pthread_cond_clockwait(&keeper->wake, &keeper->lock, CLOCK_MONOTONIC, &due) ==
                ETIMEDOUT &&
            !keeper->stopping)
            (void)execute(keeper, (struct nvme_command){.opcode = NVME_ADMIN_KEEP_ALIVE}, NULL, 0);
    }
    pthread_mutex_unlock(&keeper->lock);
    return NULL;
}

static void return_admin_queue(struct keep_alive *keeper)
{
    const struct queue_settings *settings = &keeper->controller->settings;
    struct queue *admin = keeper->controller->admin;
    admin->workspace = settings->workspace;
    admin->why = settings->why;
    admin->timeout_ms = settings->timeout_ms;
    free(keeper);
}

struct keep_alive *keep_alive_start(struct controller *controller,
                                    struct queue *const queues[LANE_COUNT])
{
    struct keep_alive *keeper = calloc(1, sizeof(*keeper));
    if (!keeper)
        return NULL;
    /* Together these leave a quarter of the session's timeout, at least, to reconnect in. */
    uint32_t timeout_ms = controller->settings.timeout_ms;
    keeper->interval_ms = MIN(KEEP_ALIVE_MS / 2, timeout_ms / 4 + 1);
    keeper->patience_ms = MIN(KEEP_ALIVE_MS, timeout_ms / 2 + 1);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        keeper->io_fds[lane] = queues[lane] ? queues[lane]->fd : -1;
        /* A firewall can forget one connection, and keep the admin queue's. */
        (void)setsockopt(keeper->io_fds[lane], IPPROTO_TCP, TCP_USER_TIMEOUT,
                         &(unsigned){timeout_ms / 2 + 1}, sizeof(unsigned));
    }
    keeper->controller = controller;
    keeper->pid = getpid();
    pthread_mutex_init(&keeper->lock, NULL);
    pthread_cond_init(&keeper->wake, NULL);
    controller->admin->workspace = &keeper->workspace;
    controller->admin->why = &keeper->why;
    controller->admin->timeout_ms = keeper->patience_ms;
    if (thread_start(&keeper->thread, "laneway-alive", run, keeper))
        return keeper;
    return_admin_queue(keeper);
    return NULL;
}

int keep_alive_execute(struct keep_alive *keeper, struct nvme_command entry, void *data,
                       uint32_t data_bytes)
{
    if (keeper->pid != getpid())
        return NVME_INVALID_OPCODE; /* the queue is the parent's */
    pthread_mutex_lock(&keeper->lock);
    int status = execute(keeper, entry, data, data_bytes);
    pthread_mutex_unlock(&keeper->lock);
    return status;
}

bool keep_alive_failed(const struct keep_alive *keeper, struct failure *why)
{
    if (!keeper || !keeper->failed)
        return false;
    *why = keeper->why;
    return true;
}

bool keep_alive_stop(struct keep_alive *keeper, bool orderly)
{
    if (!keeper)
        return orderly;
    bool own = keeper->pid == getpid();
    if (own) {
        if (!orderly) /* or it might wait for an answer */
            (void)shutdown(keeper->controller->admin->fd, SHUT_RDWR);
        pthread_mutex_lock(&keeper->lock);
        keeper->stopping = true;
        pthread_cond_signal(&keeper->wake);
        pthread_mutex_unlock(&keeper->lock);
        pthread_join(keeper->thread, NULL);
    }
    bool good = orderly && own && !keeper->failed;
    return_admin_queue(keeper);
    return good;
}
