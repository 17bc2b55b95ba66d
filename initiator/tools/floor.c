/*
 * The least that a shared ring costs: one process asks for random blocks, and another copies each
 * between 1 GiB of memory and a shared buffer. Prints I/Os per second.
 * Usage: laneway-floor TARGET_CPU HOST_CPU read|write BYTES DEPTH MILLISECONDS
 */
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/util.h"
#include "initiator/tools/pattern.h"

#define VOLUME_BYTES ((size_t)1024 * MIB)

struct shared {
    alignas(128) _Atomic uint64_t asked;
    alignas(128) _Atomic uint64_t done;
    alignas(128) _Atomic int ready;
    alignas(4 * KIB) uint8_t buffers[];
};

static void pin(size_t cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof(set), &set) != 0)
        abort();
}

static void copy_for_ever(struct shared *shared, int writing, size_t bytes, size_t depth)
{
    uint8_t *volume = aligned_alloc((size_t)2 * MIB, VOLUME_BYTES);
    if (!volume)
        abort();
    (void)madvise(volume, VOLUME_BYTES, MADV_HUGEPAGE);
    memset(volume, 1, VOLUME_BYTES);
    shared->ready = 1;
    for (uint64_t next = 0, asked = 0;; next++) {
        while (next == asked)
            asked = atomic_load_explicit(&shared->asked, memory_order_acquire);
        uint8_t *stored = volume + scramble(next) % (VOLUME_BYTES / bytes) * bytes;
        uint8_t *buffer = shared->buffers + next % depth * bytes;
        memcpy(writing ? stored : buffer, writing ? buffer : stored, bytes);
        atomic_store_explicit(&shared->done, next + 1, memory_order_release);
    }
}

static double ask(struct shared *shared, size_t depth, uint64_t duration_ns)
{
    uint64_t start_ns = monotonic_ns(), now_ns = start_ns, done = 0;
    while (now_ns - start_ns < duration_ns) {
        atomic_store_explicit(&shared->asked, done + depth, memory_order_release);
        uint64_t before = done;
        while (done == before && now_ns - start_ns < duration_ns) {
            done = atomic_load_explicit(&shared->done, memory_order_acquire);
            now_ns = monotonic_ns();
        }
    }
    return (double)done * NS_PER_SECOND / (double)(now_ns - start_ns);
}

int main(int argc, char **argv)
{
    size_t numbers[7] = {0};
    for (int i = 1; i < MIN(argc, 7); i++)
        numbers[i] = strtoull(argv[i], NULL, 10);
    size_t bytes = numbers[4], depth = numbers[5];
    if (argc != 7 || !bytes || bytes > MIB || !depth || depth > KIB || !numbers[6])
        return 2;
    struct shared *shared = mmap(NULL, sizeof(*shared) + depth * bytes, PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    pid_t child = shared == MAP_FAILED ? -1 : fork();
    if (child < 0)
        return 1;
    pin(numbers[child ? 2 : 1]);
    if (!child) {
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
        copy_for_ever(shared, strcmp(argv[3], "write") == 0, bytes, depth);
    }
    while (!shared->ready) {
        if (waitpid(child, NULL, WNOHANG))
            return 1;
        usleep(1000);
    }
    printf("%.0f\n", ask(shared, depth, numbers[6] * NS_PER_MS));
    kill(child, SIGKILL);
    return waitpid(child, NULL, 0) != child;
}
