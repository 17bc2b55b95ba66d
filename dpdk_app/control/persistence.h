/* Reads the reservations that a new namespace had before. */
#pragma once

#include "dpdk_app/nvme/subsystem.h"

/* Begins an operation, unless it has no file. If that cannot be read, the namespace is removed. */
void persistence_load(struct namespace_entry *entry);
