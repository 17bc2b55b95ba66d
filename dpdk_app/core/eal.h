#pragma once

#include "common/failure.h"
#include <stdbool.h>

/* Starts DPDK without hugepages or devices: this thread as lcore 0, and an lcore on each CPU. */
bool eal_start(const int *cpus, unsigned cpu_count, struct failure *why);
/* Moves the calling thread to the CPUs that no data core has, if there are any. */
void eal_leave_polling_cpus(void);
