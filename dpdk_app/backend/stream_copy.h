/* Copies that do not first fetch the memory that they overwrite, and leave it out of the cache. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* `to` and `bytes` are multiples of 512. Other CPUs are sure to see it only after the fence. */
void stream_copy(uint8_t *to, const uint8_t *from, size_t bytes);
void stream_copy_fence(void);
