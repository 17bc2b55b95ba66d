/* The file that keeps a namespace's reservations. These sleep, so they run in the background. */
#pragma once

#include "dpdk_app/nvme/reservation_state.h"

/* One that is missing holds none. */
bool reservation_file_read(const char *path, struct reservation_state *state, struct failure *why);
/* Whole or not at all, and durably. Returns 0 or a negative errno. */
int reservation_file_write(const char *path, const char *text);
