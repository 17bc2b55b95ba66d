#include "tests/sim/model.h"

#include <string.h>

#include "initiator/tools/pattern.h"

enum { MAX_WRITES = 1 << 16 };

static struct write {
    uint32_t first_block, block_count;
    uint64_t began, ended;
    bool zeroes;
} writes[MAX_WRITES]; /* number 0 stands for zeroes */
static uint32_t write_count;
static uint64_t ticks;
struct floors model_floors;

static struct block {
    uint32_t open_zeroings;
    uint64_t zeroing_ended;   /* the latest */
    uint64_t stored, durable; /* writes' numbers */
} blocks[SIM_BLOCKS];

void model_reset(void)
{
    write_count = 1;
    ticks = 0;
    model_floors = (struct floors){0};
    memset(blocks, 0, sizeof(blocks));
}

uint32_t model_begin_write(uint32_t first_block, uint32_t block_count, uint8_t *data)
{
    if (write_count == MAX_WRITES)
        violation("the model is full");
    writes[write_count] = (struct write){first_block, block_count, ++ticks, UINT64_MAX, !data};
    if (data)
        pattern_fill(data, (size_t)block_count * world.block_bytes,
                     (uint64_t)first_block * world.block_bytes, write_count);
    for (uint32_t i = 0; !data && i < block_count; i++)
        blocks[first_block + i].open_zeroings++;
    return write_count++;
}

void model_end_write(uint32_t number, bool acknowledged)
{
    struct write *write = &writes[number];
    write->ended = ++ticks;
    for (uint32_t i = write->first_block; i < write->first_block + write->block_count; i++) {
        if (acknowledged)
            model_floors.ticks[i] = MAX(model_floors.ticks[i], write->began);
        if (write->zeroes) {
            blocks[i].open_zeroings--;
            blocks[i].zeroing_ended = ticks;
        }
    }
}

/* The pattern's stamp. */
static uint64_t number_in(const uint8_t *data)
{
    uint64_t number;
    memcpy(&number, data + 16, sizeof(number));
    return number;
}

void model_note_stored(uint32_t first_block, uint32_t block_count)
{
    for (uint32_t i = first_block; i < first_block + block_count; i++)
        blocks[i].stored = number_in(world.disk + (size_t)i * world.block_bytes);
}

void model_note_durable(uint32_t first_block, uint32_t block_count)
{
    for (uint32_t i = first_block; i < first_block + block_count; i++)
        blocks[i].durable = blocks[i].stored;
}

static bool is_stale(uint32_t block, uint64_t number, uint64_t floor)
{
    if (number >= write_count)
        violation("block %u is torn", block);
    if (number)
        return writes[number].ended < floor;
    return !blocks[block].open_zeroings && blocks[block].zeroing_ended < floor;
}

void model_check_read(uint32_t first_block, uint32_t block_count, const uint8_t *data,
                      const struct floors *floors)
{
    for (uint32_t block = first_block; block < first_block + block_count; block++) {
        uint64_t number = number_in(data);
        enum pattern_verdict verdict =
            pattern_check(data, world.block_bytes, (uint64_t)block * world.block_bytes, number);
        if (verdict != (number ? PATTERN_GOOD : PATTERN_BLANK) ||
            (!number && memcmp(data, volume_zeroes(), world.block_bytes) != 0))
            violation("block %u is torn", block);
        if (is_stale(block, number, floors->ticks[block]))
            violation("block %u is stale: write %u came back", block, (unsigned)number);
        data += world.block_bytes;
    }
}

void model_check_flush(const struct floors *floors)
{
    for (uint32_t block = 0; block < SIM_BLOCKS; block++) {
        if (is_stale(block, blocks[block].durable, floors->ticks[block]))
            violation("block %u is not durable after a flush", block);
    }
}

void model_check_fua(uint32_t number)
{
    const struct write *write = &writes[number];
    for (uint32_t i = write->first_block; i < write->first_block + write->block_count; i++) {
        if (is_stale(i, blocks[i].durable, write->began))
            violation("block %u is not durable after a FUA write", i);
    }
}
