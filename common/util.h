#pragma once

#include <assert.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* howmany, roundup */
#include <time.h>

#define KIB 1024U
#define MIB (KIB * KIB)
#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS (1000 * NS_PER_US)
#define NS_PER_SECOND (1000 * NS_PER_MS) /* DPDK's NS_PER_S is an int, whose multiples overflow */

/* Unlike the system's, these evaluate each argument once. */
#undef MIN
#undef MAX
#define MIN(a, b) CHOOSE(<, a, b, __COUNTER__)
#define MAX(a, b) CHOOSE(>, a, b, __COUNTER__)
#define CHOOSE(wins, a, b, unique) CHOOSE_AS(wins, a, b, unique)
#define CHOOSE_AS(wins, a, b, unique)                                       \
    ({                                                                      \
        __typeof__((a) + (b)) first##unique = (a), second##unique = (b);    \
        first##unique wins second##unique ? first##unique : second##unique; \
    })

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

static inline uint64_t monotonic_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec timespec_of(uint64_t time_ns)
{
    return (struct timespec){(time_t)(time_ns / NS_PER_SECOND), (long)(time_ns % NS_PER_SECOND)};
}
