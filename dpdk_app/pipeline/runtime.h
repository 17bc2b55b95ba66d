/* What the lowered program calls. */
#pragma once

#include <endian.h>
#include <rte_hash.h>
#include <rte_hash_crc.h>
#include <string.h>

#include "dpdk_app/pipeline/pipeline.h"

/* rte_hash compares keys fastest in multiples of 16 bytes. */
#define P4_KEY_WORDS(key_count) (((key_count) + 1) / 2 * 2)

struct p4_table {
    struct rte_hash *hash;
    struct p4_entry *entries; /* by position in the hash */
};

static inline uint64_t p4_load(const uint8_t *place, size_t bytes)
{
    uint64_t value = 0;
    memcpy(&value, place, bytes);
    return be64toh(value) >> (64 - 8 * bytes);
}

static inline void p4_store(uint8_t *place, size_t bytes, uint64_t value)
{
    value = htobe64(value << (64 - 8 * bytes));
    memcpy(place, &value, bytes);
}

static inline uint64_t p4_shl(uint64_t value, uint64_t bits)
{
    return bits < 64 ? value << bits : 0;
}

static inline uint64_t p4_shr(uint64_t value, uint64_t bits)
{
    return bits < 64 ? value >> bits : 0;
}

static inline uint32_t p4_hash(const uint64_t *key, unsigned key_count)
{
    uint32_t hash = 0;
    for (unsigned i = 0; i < key_count; i++)
        hash = rte_hash_crc_8byte(key[i], hash);
    return hash;
}

static inline const struct p4_entry *p4_lookup(const struct p4_table *table, const uint64_t *key,
                                               unsigned key_count)
{
    int32_t position = rte_hash_lookup_with_hash(table->hash, key, p4_hash(key, key_count));
    return position < 0 ? NULL : &table->entries[position];
}
