/*
 * What a block may hold. Every write has its own data. A write is over once it is acknowledged
 * or its host has hung up; from the time a write that began after that is acknowledged, it must
 * never be seen again.
 */
#pragma once

#include "tests/sim/world.h"

/* For each block, when the newest of its acknowledged writes began. */
struct floors {
    uint64_t ticks[SIM_BLOCKS];
};
extern struct floors model_floors;

void model_reset(void);
/* Fills `data`, and returns the write's number. */
uint32_t model_begin_write(uint32_t first_block, uint32_t block_count, uint8_t *data);
void model_end_write(uint32_t number, bool acknowledged);
/* `floors` is as it was when the read began. */
void model_check_read(uint32_t first_block, uint32_t block_count, const uint8_t *data,
                      const struct floors *floors);
