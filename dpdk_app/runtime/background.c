#include "dpdk_app/runtime/background.h"

#include <pthread.h>

#include "dpdk_app/runtime/core.h"
#include "ports/eal.h"

/* With no job taken for this long, every thread is presumed to be stuck. */
#define STUCK_NS (2 * NS_PER_MS)
#define IDLE_THREAD_NS (10 * NS_PER_SECOND)

static struct {
    pthread_mutex_t lock;
    pthread_cond_t queued;
    struct list waiting, finished;
    unsigned thread_count, idle_count;
    uint64_t progress_ns;
} pool = {PTHREAD_MUTEX_INITIALIZER,
          PTHREAD_COND_INITIALIZER,
          {&pool.waiting, &pool.waiting},
          {&pool.finished, &pool.finished}};
static unsigned job_count;

/* The caller holds the lock. NULL if none came. */
static struct background_job *await_job(void)
{
    struct timespec deadline = timespec_of(monotonic_ns() + IDLE_THREAD_NS);
    pool.idle_count++;
    while (list_empty(&pool.waiting) &&
           pthread_cond_clockwait(&pool.queued, &pool.lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    pool.idle_count--;
    return LIST_FRONT(&pool.waiting, struct background_job, link);
}

static void *work(void *unused)
{
    eal_leave_polling_cpus();
    pthread_mutex_lock(&pool.lock);
    for (struct background_job *job; (job = await_job());) {
        list_remove(&job->link);
        pool.progress_ns = monotonic_ns();
        pthread_mutex_unlock(&pool.lock);
        job->run(job);
        pthread_mutex_lock(&pool.lock);
        list_append(&pool.finished, &job->link);
        core_wake(CONTROL_CORE);
    }
    pool.thread_count--;
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

/* The caller holds the lock. A thread that does not start is tried again at the next step. */
static void add_thread_if_stuck(void)
{
    if (list_empty(&pool.waiting) || pool.idle_count ||
        (pool.thread_count && monotonic_ns() < pool.progress_ns + STUCK_NS))
        return;
    pthread_t thread;
    pool.progress_ns = monotonic_ns();
    if (pthread_create(&thread, NULL, work, NULL) == 0) {
        pthread_detach(thread);
        pool.thread_count++;
    }
}

static bool finish_one(struct poller *poller, struct core *core)
{
    (void)core;
    pthread_mutex_lock(&pool.lock);
    add_thread_if_stuck();
    struct background_job *job = LIST_FRONT(&pool.finished, struct background_job, link);
    if (job)
        list_remove(&job->link);
    pthread_mutex_unlock(&pool.lock);
    if (job && !--job_count)
        list_remove(&poller->link);
    if (job)
        job->done(job);
    return job != NULL;
}

static enum rest rest_for_jobs(struct poller *poller, const struct core *core)
{
    (void)poller;
    (void)core;
    pthread_mutex_lock(&pool.lock);
    enum rest rest = !list_empty(&pool.finished) ? REST_NOT
                     : list_empty(&pool.waiting) ? REST_FREELY
                                                 : REST_BRIEFLY;
    pthread_mutex_unlock(&pool.lock);
    return rest;
}

void background_start(struct background_job *job)
{
    static struct poller poller = {.poll = finish_one, .rest = rest_for_jobs};
    job_count++;
    core_add_poller(CONTROL_CORE, &poller);
    pthread_mutex_lock(&pool.lock);
    list_append(&pool.waiting, &job->link);
    pthread_cond_signal(&pool.queued);
    add_thread_if_stuck();
    pthread_mutex_unlock(&pool.lock);
}
