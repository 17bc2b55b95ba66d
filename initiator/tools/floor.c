/*
 * The least that a transport costs: one process asks for random blocks, and another moves each to
 * or from 1 GiB of memory, and does nothing else. Prints I/Os per second.
 * Usage: laneway-floor ring|socket TARGET_CPU HOST_CPU read|write BYTES DEPTH MILLISECONDS
 */
#include "initiator/tools/floor.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t target;

static void pin(size_t cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof(set), &set) != 0)
        abort();
}

uint8_t *floor_fork(const struct floor_job *job)
{
    int ready[2];
    if (pipe(ready) != 0 || (target = fork()) < 0)
        abort();
    pin(target ? job->host_cpu : job->target_cpu);
    if (target) {
        close(ready[1]);
        if (read(ready[0], &(char){0}, 1) != 1)
            abort();
        return NULL;
    }
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    uint8_t *volume = aligned_alloc((size_t)2 * MIB, VOLUME_BYTES);
    if (!volume)
        abort();
    (void)madvise(volume, VOLUME_BYTES, MADV_HUGEPAGE);
    memset(volume, 1, VOLUME_BYTES);
    if (write(ready[1], "", 1) != 1)
        abort();
    return volume;
}

int main(int argc, char **argv)
{
    size_t numbers[8] = {0};
    for (int i = 2; i < MIN(argc, 8); i++)
        numbers[i] = strtoull(argv[i], NULL, 10);
    if (argc != 8 || !numbers[5] || numbers[5] > MIB || !numbers[6] || numbers[6] > KIB ||
        !numbers[7])
        return 2;
    struct floor_job job = {numbers[2], numbers[3], strcmp(argv[4], "write") == 0,
                            numbers[5], numbers[6], numbers[7] * NS_PER_MS};
    printf("%.0f\n", (strcmp(argv[1], "ring") == 0 ? ring_floor : socket_floor)(&job));
    kill(target, SIGKILL);
    return waitpid(target, NULL, 0) != target;
}
