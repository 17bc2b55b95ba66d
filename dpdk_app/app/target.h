/* Setting up and taking down what the cores share. DPDK must be running. */
#pragma once

#include <stdbool.h>

#include "common/failure.h"

bool target_create(const int *cpus, unsigned cpu_count, struct failure *why);

/* Once no core runs and no connection is left. */
void target_destroy(void);
