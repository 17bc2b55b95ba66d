#include "dpdk_app/backend/dirty_map.h"

#include "common/memory.h"

enum { WORD_BITS = 64, MOST_SEARCHED_WORDS = 16384 };

static size_t bytes_of(const struct dirty_map *map)
{
    return howmany(map->granule_count, WORD_BITS) * sizeof(uint64_t);
}

bool dirty_map_init(struct dirty_map *map, uint64_t volume_bytes)
{
    *map = (struct dirty_map){.granule_count = howmany(volume_bytes, DIRTY_GRANULE_BYTES)};
    return (map->words = memory_reserve(bytes_of(map))) != NULL;
}

void dirty_map_destroy(struct dirty_map *map)
{
    memory_release((void *)map->words, bytes_of(map));
}

/* For a count from 1 to what is left of the granule's word. */
static uint64_t mask_of(uint64_t granule, unsigned count)
{
    return UINT64_MAX >> (WORD_BITS - count) << granule % WORD_BITS;
}

void dirty_map_mark(struct dirty_map *map, uint64_t offset, uint64_t bytes)
{
    uint64_t end = MIN(howmany(offset + bytes, DIRTY_GRANULE_BYTES), map->granule_count);
    for (uint64_t granule = offset / DIRTY_GRANULE_BYTES; bytes && granule < end;) {
        unsigned count = MIN(end - granule, WORD_BITS - granule % WORD_BITS);
        uint64_t mask = mask_of(granule, count);
        uint64_t fresh = mask & ~atomic_fetch_or(&map->words[granule / WORD_BITS], mask);
        if (fresh)
            map->dirty_count += __builtin_popcountll(fresh);
        granule += count;
    }
}

unsigned dirty_map_take(struct dirty_map *map, uint64_t *cursor, unsigned most)
{
    for (unsigned searched = 0; *cursor < map->granule_count && searched < MOST_SEARCHED_WORDS;
         searched++) {
        _Atomic uint64_t *word = &map->words[*cursor / WORD_BITS];
        uint64_t rest = *word >> *cursor % WORD_BITS;
        if (!rest) {
            *cursor += WORD_BITS - *cursor % WORD_BITS;
            continue;
        }
        *cursor += __builtin_ctzll(rest);
        uint64_t clean = ~(rest >> __builtin_ctzll(rest));
        unsigned count = MIN(clean ? (unsigned)__builtin_ctzll(clean) : WORD_BITS, most);
        *word &= ~mask_of(*cursor, count);
        map->dirty_count -= count;
        return count;
    }
    return 0;
}
