#include "dpdk_app/backend/copy.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>

__attribute__((target("avx"))) static inline void copy_line(uint8_t *to, const uint8_t *from)
{
    __m256i first = _mm256_loadu_si256((const __m256i *)from);
    __m256i second = _mm256_loadu_si256((const __m256i *)from + 1);
    _mm256_stream_si256((__m256i *)to, first);
    _mm256_stream_si256((__m256i *)to + 1, second);
}

/* Two runs at once keep more misses in flight. Four overflow the write-combining buffers. */
__attribute__((target("avx"))) static void copy_halves(uint8_t *to, const uint8_t *from,
                                                       size_t half_bytes)
{
    for (size_t done = 0; done < half_bytes; done += 2 * sizeof(__m256i)) {
        copy_line(to + done, from + done);
        copy_line(to + half_bytes + done, from + half_bytes + done);
    }
}

/* One line is fetched for every four copied: more would hold up the copy's own misses. */
__attribute__((target("avx"))) static void copy_in_steps(uint8_t *to, const uint8_t *from,
                                                         size_t bytes, const uint8_t *next)
{
    for (size_t done = 0; done < bytes; done += 8 * sizeof(__m256i)) {
        __builtin_prefetch(next + done / 4, 0, 2);
#pragma GCC unroll 8
        for (unsigned i = 0; i < 8; i++)
            _mm256_storeu_si256((__m256i *)(to + done) + i,
                                _mm256_loadu_si256((const __m256i *)(from + done) + i));
    }
}
#endif

void copy_fetching(uint8_t *to, const uint8_t *from, size_t bytes, const uint8_t *next)
{
#ifdef __x86_64__
    if (next && __builtin_cpu_supports("avx")) {
        copy_in_steps(to, from, bytes, next);
        return;
    }
#endif
    (void)next;
    memcpy(to, from, bytes);
}

void stream_copy(uint8_t *to, const uint8_t *from, size_t bytes)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx")) {
        copy_halves(to, from, bytes / 2);
        return;
    }
#endif
    memcpy(to, from, bytes);
}

void stream_copy_fence(void)
{
#ifdef __x86_64__
    _mm_sfence();
#endif
}
