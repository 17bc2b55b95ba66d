/*
 * What a block may hold. Every write has its own data, but for those of zeroes. A write is over
 * once it has completed or its host has given it up; from the time a write that began after that
 * is acknowledged, it must never be seen again. After a flush or with FUA, the same holds for what
 * a power cut would leave.
 */
#pragma once

#include "tests/sim/world.h"

/* For each block, when the newest of its acknowledged writes began. */
struct floors {
    uint64_t ticks[SIM_BLOCKS];
};
extern struct floors model_floors;

void model_reset(void);
/* Fills `data`, which is NULL for zeroes, and returns the write's number. */
uint32_t model_begin_write(uint32_t first_block, uint32_t block_count, uint8_t *data);
void model_end_write(uint32_t number, bool acknowledged);

/* The disk has finished writing these blocks to its cache; then, from there to its medium. */
void model_note_stored(uint32_t first_block, uint32_t block_count);
void model_note_durable(uint32_t first_block, uint32_t block_count);

/* `floors` is as it was when the command began. */
void model_check_read(uint32_t first_block, uint32_t block_count, const uint8_t *data,
                      const struct floors *floors);
void model_check_flush(const struct floors *floors);
void model_check_fua(uint32_t number);
