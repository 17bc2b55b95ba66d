/* What the lowered program calls. It is one function, too large for gcc to inline into unasked. */
#pragma once

#include <endian.h>
#include <rte_cycles.h>
#include <rte_hash.h>
#include <rte_hash_crc.h>
#include <rte_meter.h>
#include <rte_spinlock.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#include "dpdk_app/pipeline/pipeline.h"

/* rte_hash compares keys fastest in multiples of 16 bytes. */
#define P4_KEY_WORDS(key_count) (((key_count) + 1) / 2 * 2)

/* A short key also indexes its entry directly, because hashing would be most of a frame's cost. */
enum { P4_MAX_INDEXED_BITS = 16 };

/* A prefix is kept as one more key word, its length. A lookup tries each length that is in use. */
struct p4_table {
    struct rte_hash *hash;
    struct p4_entry *entries;       /* by position in the hash */
    const struct p4_entry **by_key; /* for a short, exact key */
    unsigned prefix_field_bits;
    unsigned length_count;
    uint8_t lengths[P4_MAX_BITS + 1]; /* longest first */
    uint32_t entries_by_length[P4_MAX_BITS + 1];
};

/* Cores share a cell, so that a tenant has one rate wherever its flows are. */
struct p4_meter {
    alignas(RTE_CACHE_LINE_SIZE) rte_spinlock_t lock;
    atomic_bool has_rates; /* without them it leaves every colour as it is, and takes no lock */
    struct p4_rates rates;
    struct rte_meter_trtcm_profile profile;
    struct rte_meter_trtcm buckets;
};

static __rte_always_inline uint64_t p4_load(const uint8_t *place, size_t bytes)
{
    uint64_t value = 0;
    memcpy(&value, place, bytes);
    return be64toh(value) >> (64 - 8 * bytes);
}

static __rte_always_inline void p4_store(uint8_t *place, size_t bytes, uint64_t value)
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

static __rte_always_inline uint32_t p4_hash(const uint64_t *key, unsigned key_count)
{
    uint32_t hash = 0;
    for (unsigned i = 0; i < key_count; i++)
        hash = rte_hash_crc_8byte(key[i], hash);
    return hash;
}

static __rte_always_inline const struct p4_entry *p4_lookup(const struct p4_table *table,
                                                            const uint64_t *key, unsigned key_count)
{
    int32_t position = rte_hash_lookup_with_hash(table->hash, key, p4_hash(key, key_count));
    return position < 0 ? NULL : &table->entries[position];
}

static inline uint64_t p4_prefix(uint64_t value, unsigned field_bits, unsigned length)
{
    return p4_shl(p4_shr(value, field_bits - length), field_bits - length);
}

/* Changes `key`. */
static __rte_always_inline const struct p4_entry *
p4_lookup_prefix(const struct p4_table *table, uint64_t *key, unsigned key_count)
{
    const struct p4_entry *entry = NULL;
    for (unsigned i = 0; !entry && i < table->length_count; i++) {
        key[key_count] = table->lengths[i];
        key[key_count - 1] =
            p4_prefix(key[key_count - 1], table->prefix_field_bits, table->lengths[i]);
        entry = p4_lookup(table, key, key_count + 1);
    }
    return entry;
}

static inline uint64_t p4_meter(struct p4_meter *meter, uint64_t bytes, uint64_t colour)
{
    if (!atomic_load_explicit(&meter->has_rates, memory_order_relaxed))
        return colour;
    rte_spinlock_lock(&meter->lock);
    /* Another core's clock may be a little ahead, and time that runs back would fill the buckets.
     */
    uint64_t now = rte_rdtsc(), last = RTE_MAX(meter->buckets.time_tc, meter->buckets.time_tp);
    colour = rte_meter_trtcm_color_aware_check(&meter->buckets, &meter->profile, RTE_MAX(now, last),
                                               (uint32_t)bytes, (enum rte_color)colour);
    rte_spinlock_unlock(&meter->lock);
    return colour;
}
