/* A set of tenants, by number. */
#pragma once

#include <stdbool.h>

#include "dpdk_app/runtime/limits.h"

struct tenant_set {
    uint64_t words[MAX_TENANTS / 64 + 1];
};

static inline bool tenant_set_has(const struct tenant_set *set, unsigned number)
{
    return set->words[number / 64] >> number % 64 & 1;
}

static inline void tenant_set_put(struct tenant_set *set, unsigned number, bool is_member)
{
    uint64_t *word = &set->words[number / 64];
    *word = (*word & ~(UINT64_C(1) << number % 64)) | (uint64_t)is_member << number % 64;
}

/* The first member above `number`, or 0. */
static inline unsigned tenant_set_after(const struct tenant_set *set, unsigned number)
{
    for (number++; number <= MAX_TENANTS; number += 64 - number % 64) {
        uint64_t rest = set->words[number / 64] >> number % 64;
        if (rest) {
            number += __builtin_ctzll(rest);
            return number <= MAX_TENANTS ? number : 0;
        }
    }
    return 0;
}

#define EACH_MEMBER(number, set)                                \
    for (unsigned(number) = tenant_set_after(set, 0); (number); \
         (number) = tenant_set_after(set, number))
