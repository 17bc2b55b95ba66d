/*
 * Free space that thin files must leave on their filesystem, because it is owed to reserved
 * volumes. Each write is charged as if it allocated, and the filesystem is asked only when the
 * allowance runs out.
 */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "dpdk_app/backend/backend.h"

/* Control core. They last as long as the target. NULL without memory. */
struct headroom *headroom_of(dev_t filesystem);
void headroom_keep(struct headroom *headroom, uint64_t bytes);
/* What is kept, by the filesystem's device number. */
json_t *headrooms_describe(void);

/* From any core. False if the write has to ask. */
bool headroom_charge(struct headroom *headroom, struct backend_io *io);
/* May sleep. Returns 0 or a negative errno. */
int headroom_ask(struct headroom *headroom, struct backend_io *io, int fd);
/* For one that `is_charged`, once it has finished. */
void headroom_settle(struct headroom *headroom, const struct backend_io *io);
