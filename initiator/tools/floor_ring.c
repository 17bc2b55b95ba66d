/* Two counters and one memcpy for each block, in shared memory. */
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "initiator/tools/floor.h"
#include "initiator/tools/pattern.h"

struct shared {
    alignas(128) _Atomic uint64_t asked;
    alignas(128) _Atomic uint64_t done;
    alignas(4 * KIB) uint8_t buffers[];
};

static void serve(struct floor_job *job)
{
    struct shared *shared = job->shared;
    size_t bytes = job->bytes;
    for (uint64_t next = 0, asked = 0; !job->over; next++) {
        while (next == asked && !job->over)
            asked = atomic_load_explicit(&shared->asked, memory_order_acquire);
        uint8_t *stored = job->volume + scramble(next) % (VOLUME_BYTES / bytes) * bytes;
        uint8_t *buffer = shared->buffers + next % job->depth * bytes;
        memcpy(job->writing ? stored : buffer, job->writing ? buffer : stored, bytes);
        atomic_store_explicit(&shared->done, next + 1, memory_order_release);
    }
}

static uint64_t ask(const struct floor_job *job)
{
    struct shared *shared = job->shared;
    uint64_t end_ns = monotonic_ns() + job->duration_ns, now_ns = 0, done = 0;
    while (now_ns < end_ns) {
        atomic_store_explicit(&shared->asked, done + job->depth, memory_order_release);
        for (uint64_t before = done; done == before && now_ns < end_ns; now_ns = monotonic_ns())
            done = atomic_load_explicit(&shared->done, memory_order_acquire);
    }
    return done;
}

uint64_t ring_floor(struct floor_job *job)
{
    size_t bytes = sizeof(struct shared) + job->depth * job->bytes;
    job->shared =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (job->shared == MAP_FAILED)
        abort();
    uint64_t count = floor_run(job, serve, ask);
    munmap(job->shared, bytes);
    return count;
}
