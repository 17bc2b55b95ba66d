/* Test data. Each 512-byte sector names its own offset and write, so any later run can check it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum pattern_verdict { PATTERN_GOOD, PATTERN_BLANK, PATTERN_FOREIGN, PATTERN_WRONG };

/* `stamp` identifies the write, and is not 0. */
void pattern_fill(void *buffer, size_t bytes, uint64_t offset, uint64_t stamp);

/* The worst verdict of any sector. A `stamp` of 0 accepts any write's. */
enum pattern_verdict pattern_check(const void *buffer, size_t bytes, uint64_t offset,
                                   uint64_t stamp);

/* SplitMix64's finalizer. */
static inline uint64_t scramble(uint64_t value)
{
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}
