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

static void copy_for_ever(const struct floor_job *job, struct shared *shared, uint8_t *volume)
{
    size_t bytes = job->bytes;
    for (uint64_t next = 0, asked = 0;; next++) {
        while (next == asked)
            asked = atomic_load_explicit(&shared->asked, memory_order_acquire);
        uint8_t *stored = volume + scramble(next) % (VOLUME_BYTES / bytes) * bytes;
        uint8_t *buffer = shared->buffers + next % job->depth * bytes;
        memcpy(job->writing ? stored : buffer, job->writing ? buffer : stored, bytes);
        atomic_store_explicit(&shared->done, next + 1, memory_order_release);
    }
}

double ring_floor(const struct floor_job *job)
{
    struct shared *shared =
        mmap(NULL, sizeof(*shared) + job->depth * job->bytes, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (shared == MAP_FAILED)
        abort();
    uint8_t *volume = floor_fork(job);
    if (volume)
        copy_for_ever(job, shared, volume);
    uint64_t start_ns = monotonic_ns(), now_ns = start_ns, done = 0;
    while (now_ns - start_ns < job->duration_ns) {
        atomic_store_explicit(&shared->asked, done + job->depth, memory_order_release);
        uint64_t before = done;
        while (done == before && now_ns - start_ns < job->duration_ns) {
            done = atomic_load_explicit(&shared->done, memory_order_acquire);
            now_ns = monotonic_ns();
        }
    }
    return (double)done * NS_PER_SECOND / (double)(now_ns - start_ns);
}
