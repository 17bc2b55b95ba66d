/* Copies of whole blocks, for memory that is far from the cache. Lengths are multiples of 512. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Does not first fetch `to`, which is block-aligned. Other CPUs are sure to see it after the fence.
 */
void stream_copy(uint8_t *to, const uint8_t *from, size_t bytes);
void stream_copy_fence(void);

/* Meanwhile fetches the start of `next`, the source of the copy after this, unless that is NULL. */
void copy_fetching(uint8_t *to, const uint8_t *from, size_t bytes, const uint8_t *next);
