#include <stdio.h>
#include <stdlib.h>

#include "common/memory.h"
#include "common/util.h"
#include "dpdk_app/pipeline/runtime.h"

enum { MIN_HASH_ENTRIES = 8 };

static unsigned key_words(const struct p4_table_info *info)
{
    return info->keys.count + info->has_prefix;
}

static bool create_table(struct p4_table *table, const struct p4_table_info *info)
{
    static unsigned serial;
    char name[RTE_HASH_NAMESIZE];
    (void)snprintf(name, sizeof(name), "p4_%u", serial++);
    struct rte_hash_parameters parameters = {
        .name = name,
        .entries = MAX(info->size, MIN_HASH_ENTRIES),
        .key_len = P4_KEY_WORDS(key_words(info)) * sizeof(uint64_t),
        .socket_id = SOCKET_ID_ANY,
        .extra_flag = RTE_HASH_EXTRA_FLAGS_EXT_TABLE, /* so that it really holds `size` */
    };
    table->hash = rte_hash_create(&parameters);
    table->entries = calloc(parameters.entries, sizeof(*table->entries));
    if (info->has_prefix)
        table->prefix_field_bits = info->keys.items[info->keys.count - 1].bits;
    unsigned key_bits = 0;
    for (unsigned i = 0; i < info->keys.count; i++)
        key_bits += info->keys.items[i].bits;
    bool indexed = !info->has_prefix && key_bits <= P4_MAX_INDEXED_BITS;
    if (indexed)
        table->by_key = calloc((size_t)1 << key_bits, sizeof(struct p4_entry *));
    return table->hash && table->entries && (!indexed || table->by_key);
}

static uint64_t *create_array(const struct p4_array_info *info)
{
    uint64_t *cells = calloc(rte_align32pow2(info->size), sizeof(*cells));
    for (uint32_t i = 0; cells && info->first_value && i < info->size; i++)
        cells[i] = info->first_value;
    return cells;
}

static size_t meter_bytes(unsigned meter)
{
    return rte_align32pow2(p4_program.meters[meter].size) * sizeof(struct p4_meter);
}

struct p4_pipeline *p4_pipeline_create(const struct p4_pipeline *meter_lender)
{
    struct p4_pipeline *pipeline =
        calloc(1, sizeof(*pipeline) + p4_program.array_count * sizeof(uint64_t *));
    if (!pipeline)
        return NULL;
    pipeline->tables = calloc(p4_program.table_count + 1, sizeof(*pipeline->tables));
    pipeline->owns_meters = !meter_lender;
    pipeline->meters = meter_lender ? meter_lender->meters
                                    : calloc(p4_program.meter_count + 1, sizeof(struct p4_meter *));
    bool whole = pipeline->tables && pipeline->meters;
    for (unsigned i = 0; whole && i < p4_program.table_count; i++)
        whole = create_table(&pipeline->tables[i], &p4_program.tables[i]);
    for (unsigned i = 0; whole && i < p4_program.array_count; i++)
        whole = (pipeline->arrays[i] = create_array(&p4_program.arrays[i])) != NULL;
    for (unsigned i = 0; whole && !meter_lender && i < p4_program.meter_count; i++)
        whole = (pipeline->meters[i] = memory_reserve(meter_bytes(i))) != NULL;
    if (whole)
        return pipeline;
    p4_pipeline_destroy(pipeline);
    return NULL;
}

void p4_pipeline_destroy(struct p4_pipeline *pipeline)
{
    if (!pipeline)
        return;
    for (unsigned i = 0; pipeline->tables && i < p4_program.table_count; i++) {
        rte_hash_free(pipeline->tables[i].hash);
        free(pipeline->tables[i].entries);
        free(pipeline->tables[i].by_key);
    }
    for (unsigned i = 0; i < p4_program.array_count; i++)
        free(pipeline->arrays[i]);
    if (pipeline->owns_meters && pipeline->meters) {
        for (unsigned i = 0; i < p4_program.meter_count; i++)
            memory_release(pipeline->meters[i], meter_bytes(i));
        free(pipeline->meters);
    }
    free(pipeline->tables);
    free(pipeline);
}

/* Every kind of description begins with its name. */
static int find_named(const void *items, unsigned count, size_t item_bytes, const char *name)
{
    for (unsigned i = 0; i < count; i++) {
        const char *const *item_name = (const void *)((const char *)items + i * item_bytes);
        if (strcmp(*item_name, name) == 0)
            return (int)i;
    }
    return -1;
}

int p4_find_table(const char *name)
{
    return find_named(p4_program.tables, p4_program.table_count, sizeof(struct p4_table_info),
                      name);
}

int p4_find_action(unsigned table, const char *name)
{
    const struct p4_table_info *info = &p4_program.tables[table];
    return find_named(info->actions, info->action_count, sizeof(struct p4_action_info), name);
}

int p4_find_array(const char *name)
{
    return find_named(p4_program.arrays, p4_program.array_count, sizeof(struct p4_array_info),
                      name);
}

int p4_find_meter(const char *name)
{
    return find_named(p4_program.meters, p4_program.meter_count, sizeof(struct p4_array_info),
                      name);
}

/* Notes that a key now has `entry`, or with NULL that it has none any more. */
static void index_key(struct p4_table *table, const struct p4_table_info *info, const uint64_t *key,
                      const struct p4_entry *entry)
{
    if (table->by_key) {
        size_t index = 0;
        for (unsigned i = 0; i < info->keys.count; i++)
            index = index << info->keys.items[i].bits | key[i];
        table->by_key[index] = entry;
    }
    if (!info->has_prefix)
        return;
    table->entries_by_length[key[info->keys.count]] += entry ? 1 : -1;
    table->length_count = 0;
    for (int length = P4_MAX_BITS; length >= 0; length--) {
        if (table->entries_by_length[length])
            table->lengths[table->length_count++] = length;
    }
}

bool p4_table_set(struct p4_pipeline *pipeline, unsigned table, const struct p4_entry *entry)
{
    const struct p4_table_info *info = &p4_program.tables[table];
    struct p4_table *instance = &pipeline->tables[table];
    uint32_t hash = p4_hash(entry->key, key_words(info));
    int32_t position = rte_hash_lookup_with_hash(instance->hash, entry->key, hash);
    if (position < 0) {
        position = rte_hash_add_key_with_hash(instance->hash, entry->key, hash);
        if (position < 0)
            return false;
        index_key(instance, info, entry->key, &instance->entries[position]);
    }
    instance->entries[position] = *entry;
    return true;
}

bool p4_table_delete(struct p4_pipeline *pipeline, unsigned table, const uint64_t *key)
{
    const struct p4_table_info *info = &p4_program.tables[table];
    struct p4_table *instance = &pipeline->tables[table];
    if (rte_hash_del_key_with_hash(instance->hash, key, p4_hash(key, key_words(info))) < 0)
        return false;
    index_key(instance, info, key, NULL);
    return true;
}

const struct p4_entry *p4_table_next(const struct p4_pipeline *pipeline, unsigned table,
                                     uint32_t *cursor)
{
    const struct p4_table *instance = &pipeline->tables[table];
    const void *key;
    void *unused;
    int32_t position = rte_hash_iterate(instance->hash, &key, &unused, cursor);
    return position < 0 ? NULL : &instance->entries[position];
}

bool p4_meter_set(struct p4_pipeline *pipeline, unsigned meter, uint32_t index,
                  struct p4_rates rates)
{
    struct p4_meter fresh = {0};
    struct rte_meter_trtcm_params parameters = {.cir = rates.committed_per_s,
                                                .pir = rates.peak_per_s,
                                                .cbs = rates.committed_burst,
                                                .pbs = rates.peak_burst};
    bool has_rates = rates.committed_per_s || rates.peak_per_s;
    if (has_rates && (rte_meter_trtcm_profile_config(&fresh.profile, &parameters) ||
                      rte_meter_trtcm_config(&fresh.buckets, &fresh.profile)))
        return false;
    struct p4_meter *cell = &pipeline->meters[meter][index];
    cell->rates = rates;
    /* A core that has just seen rates must still find a profile. */
    if (has_rates) {
        rte_spinlock_lock(&cell->lock);
        cell->profile = fresh.profile;
        cell->buckets = fresh.buckets;
        rte_spinlock_unlock(&cell->lock);
    }
    cell->has_rates = has_rates;
    return true;
}

struct p4_rates p4_meter_rates(const struct p4_pipeline *pipeline, unsigned meter, uint32_t index)
{
    return pipeline->meters[meter][index].rates;
}
