#include "tests/sim/model.h"

#include <string.h>

#include "initiator/tools/pattern.h"

enum { MAX_WRITES = 1 << 16 };

static struct write {
    uint32_t first_block, block_count;
    uint64_t began, ended;
} writes[MAX_WRITES]; /* number 0 is the blank disk */
static uint32_t write_count;
static uint64_t ticks;
struct floors model_floors;

void model_reset(void)
{
    write_count = 1;
    ticks = 0;
    model_floors = (struct floors){0};
}

uint32_t model_begin_write(uint32_t first_block, uint32_t block_count, uint8_t *data)
{
    if (write_count == MAX_WRITES)
        violation("the model is full");
    writes[write_count] = (struct write){first_block, block_count, ++ticks, UINT64_MAX};
    pattern_fill(data, (size_t)block_count * world.block_bytes,
                 (uint64_t)first_block * world.block_bytes, write_count);
    return write_count++;
}

void model_end_write(uint32_t number, bool acknowledged)
{
    struct write *write = &writes[number];
    write->ended = ++ticks;
    for (uint32_t i = 0; acknowledged && i < write->block_count; i++) {
        uint64_t *floor = &model_floors.ticks[write->first_block + i];
        *floor = MAX(*floor, write->began);
    }
}

void model_check_read(uint32_t first_block, uint32_t block_count, const uint8_t *data,
                      const struct floors *floors)
{
    for (uint32_t block = first_block; block < first_block + block_count; block++) {
        uint64_t number; /* the pattern's stamp */
        memcpy(&number, data + 16, sizeof(number));
        enum pattern_verdict verdict =
            pattern_check(data, world.block_bytes, (uint64_t)block * world.block_bytes, number);
        static const uint8_t blank[4096];
        if (number >= write_count ||
            (number ? verdict != PATTERN_GOOD : memcmp(data, blank, world.block_bytes) != 0))
            violation("block %u is torn", block);
        if (writes[number].ended < floors->ticks[block])
            violation("block %u is stale: write %u came back", block, (unsigned)number);
        data += world.block_bytes;
    }
}
