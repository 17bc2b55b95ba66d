/* Which parts of a volume have yet to be copied. Any thread marks them, and one takes them. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "common/util.h"

enum { DIRTY_GRANULE_BYTES = 64 * KIB };

struct dirty_map {
    _Atomic uint64_t *words;
    uint64_t granule_count;
    _Atomic int64_t dirty_count; /* it trails the words a little */
};

bool dirty_map_init(struct dirty_map *map, uint64_t volume_bytes);
void dirty_map_destroy(struct dirty_map *map);

void dirty_map_mark(struct dirty_map *map, uint64_t offset, uint64_t bytes);
/*
 * Moves `cursor`, a granule's number, to the next dirty one, and clears up to `most` in a row from
 * there. Returns how many. It looks only so far at a time, so 0 need not be the end.
 */
unsigned dirty_map_take(struct dirty_map *map, uint64_t *cursor, unsigned most);
