/*
 * The least that a transport costs: one thread asks for random blocks, and another moves each to
 * or from 1 GiB of memory, and does nothing else.
 *
 * laneway-floor TARGET_CPU HOST_CPU answers each line "ring|socket read|write BYTES DEPTH MS" with
 * I/Os per second. It stays, because giving its memory back would disturb the next measurement.
 */
#include "initiator/tools/floor.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static void (*serve_job)(struct floor_job *);

static void pin(size_t cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof(set), &set) != 0)
        abort();
}

static void *run_target(void *argument)
{
    serve_job(argument);
    return NULL;
}

uint64_t floor_run(struct floor_job *job, void (*serve)(struct floor_job *),
                   uint64_t (*ask)(const struct floor_job *))
{
    pthread_t target;
    pthread_attr_t attributes;
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(job->target_cpu, &set);
    serve_job = serve;
    if (pthread_attr_init(&attributes) ||
        pthread_attr_setaffinity_np(&attributes, sizeof(set), &set) ||
        pthread_create(&target, &attributes, run_target, job))
        abort();
    uint64_t count = ask(job);
    job->over = true;
    pthread_join(target, NULL);
    pthread_attr_destroy(&attributes);
    return count;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    uint8_t *volume = aligned_alloc((size_t)2 * MIB, VOLUME_BYTES);
    if (!volume)
        return 1;
    (void)madvise(volume, VOLUME_BYTES, MADV_HUGEPAGE);
    memset(volume, 1, VOLUME_BYTES);
    pin(strtoul(argv[2], NULL, 10));
    char line[128], *next;
    while (fgets(line, sizeof(line), stdin)) {
        struct floor_job job = {volume, strtoul(argv[1], NULL, 10), strstr(line, "write") != NULL};
        job.bytes = strtoul(line + strcspn(line, "0123456789"), &next, 10);
        job.depth = strtoul(next, &next, 10);
        job.duration_ns = strtoul(next, NULL, 10) * NS_PER_MS;
        if (!job.bytes || job.bytes > MIB || !job.depth || job.depth > KIB || !job.duration_ns)
            break;
        uint64_t count = (strstr(line, "ring") ? ring_floor : socket_floor)(&job);
        printf("%f\n", (double)count * NS_PER_SECOND / (double)job.duration_ns);
        (void)fflush(stdout);
    }
    free(volume);
    return !feof(stdin);
}
