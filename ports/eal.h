#pragma once

#include <stdbool.h>

#include "common/failure.h"

enum { MAX_PCI_DEVICES = 16 };

struct eal_options {
    const int *cpus; /* lcore 0 is the caller, and lcore N runs on the Nth of these */
    unsigned cpu_count, pci_count;
    const char *pci_addresses[MAX_PCI_DEVICES];
    bool hugepages;
};

bool eal_start(const struct eal_options *options, struct failure *why);
/* Moves the calling thread to the CPUs that no data core has, if there are any. */
void eal_leave_polling_cpus(void);
