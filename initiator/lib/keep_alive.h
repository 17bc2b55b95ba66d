/*
 * A thread that sends Keep Alive, so that each end learns when the other has gone, also while the
 * application is busy elsewhere. It reports a loss by shutting the I/O queues' sockets.
 */
#pragma once

#include "initiator/lib/controller.h"

enum { KEEP_ALIVE_MS = 5000 };

struct keep_alive;

/* From here on, use the admin queue only through keep_alive_execute. */
struct keep_alive *keep_alive_start(struct controller *controller,
                                    struct queue *const queues[LANE_COUNT]);
/* As queue_execute. */
int keep_alive_execute(struct keep_alive *keeper, struct nvme_command entry, void *data,
                       uint32_t data_bytes);
/* True, with the cause, if it has found the target gone. */
bool keep_alive_failed(const struct keep_alive *keeper, struct failure *why);
/* Says whether the admin queue is still good, which without `orderly` it never is. */
bool keep_alive_stop(struct keep_alive *keeper, bool orderly);
