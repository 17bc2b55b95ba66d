/* A copy that does not first fetch what it replaces, for more than the CPU's cache would keep. */
#pragma once

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "common/util.h"

static inline void copy_past_cache(uint8_t *to, const uint8_t *from, size_t bytes)
{
    size_t done = 0;
#ifdef __SSE2__
    enum { LINE_BYTES = 64 };
    done = MIN(bytes, -(uintptr_t)to % LINE_BYTES);
    memcpy(to, from, done);
    for (; bytes - done >= LINE_BYTES; done += LINE_BYTES) {
#pragma GCC unroll 4
        for (size_t i = 0; i < LINE_BYTES / sizeof(__m128i); i++)
            _mm_stream_si128((__m128i *)(to + done) + i,
                             _mm_loadu_si128((const __m128i *)(from + done) + i));
    }
    _mm_sfence();
#endif
    memcpy(to + done, from + done, bytes - done);
}
