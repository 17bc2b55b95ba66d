/* One piece of a request's backend I/O: it gets room on the device, then its range, and then runs.
 */
#pragma once

#include "dpdk_app/io/dispatch.h"

/* For a runnable request that is in no list. Returns the cost. */
size_t piece_start(struct request *request, size_t budget_bytes);
/* If it waits for a volume, a device or a range, makes it runnable again. */
void piece_withdraw(struct request *request);
/* Goes on with those whose wait is over. True if there was any. */
bool pieces_poll(struct dispatcher *dispatcher);
