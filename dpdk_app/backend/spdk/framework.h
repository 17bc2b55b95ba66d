/* SPDK's bdev layer inside this process, on the DPDK that the target has started. */
#pragma once

#include "common/failure.h"

/* Starts it from that JSON file, unless it runs from it already. A process gets one attempt. */
bool framework_start(const char *config_path, struct failure *why);
void framework_stop(void);

/* The most that one of a runner's buffers holds: a power of two. */
uint32_t framework_buffer_bytes(void);
