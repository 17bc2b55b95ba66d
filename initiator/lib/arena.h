/* What laneway_alloc gives out: a session's first region, which stays mapped as links come and go.
 */
#pragma once

#include "initiator/lib/region.h"

struct arena {
    uint8_t *bytes; /* NULL if the session began on TCP */
    size_t size;
    int memory_fd; /* -1 once it is private, and in a VM */
    bool is_private;
    struct list buffers; /* by offset */
};

/* Takes the region's mapping, if it has one. */
void arena_open(struct arena *arena, struct region *region);
/* If the region is the arena's memory, moves it to the arena's addresses, and is true. */
bool arena_rejoin(const struct arena *arena, struct region *region);
/* Buffers stay usable, and out of the target's reach. */
void arena_make_private(struct arena *arena);
void arena_close(struct arena *arena);

/* NULL if there is no room. */
void *arena_alloc(struct arena *arena, size_t bytes);
/* False if the buffer is not the arena's. */
bool arena_free(struct arena *arena, void *buffer);
