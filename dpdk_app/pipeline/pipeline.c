#include <stdio.h>
#include <stdlib.h>

#include "common/util.h"
#include "dpdk_app/pipeline/runtime.h"

enum { MIN_HASH_ENTRIES = 8 };

static bool create_table(struct p4_table *table, const struct p4_table_info *info)
{
    static unsigned serial;
    char name[RTE_HASH_NAMESIZE];
    (void)snprintf(name, sizeof(name), "p4_%u", serial++);
    struct rte_hash_parameters parameters = {
        .name = name,
        .entries = MAX(info->size, MIN_HASH_ENTRIES),
        .key_len = P4_KEY_WORDS(info->keys.count) * sizeof(uint64_t),
        .socket_id = SOCKET_ID_ANY,
        .extra_flag = RTE_HASH_EXTRA_FLAGS_EXT_TABLE, /* so that it really holds `size` */
    };
    table->hash = rte_hash_create(&parameters);
    table->entries = calloc(parameters.entries, sizeof(*table->entries));
    return table->hash && table->entries;
}

static uint64_t *create_array(const struct p4_array_info *info)
{
    uint64_t *cells = calloc(info->size, sizeof(*cells));
    for (uint32_t i = 0; cells && info->first_value && i < info->size; i++)
        cells[i] = info->first_value;
    return cells;
}

struct p4_pipeline *p4_pipeline_create(void)
{
    struct p4_pipeline *pipeline =
        calloc(1, sizeof(*pipeline) + p4_program.array_count * sizeof(uint64_t *));
    if (!pipeline)
        return NULL;
    pipeline->tables = calloc(p4_program.table_count + 1, sizeof(*pipeline->tables));
    bool whole = pipeline->tables != NULL;
    for (unsigned i = 0; whole && i < p4_program.table_count; i++)
        whole = create_table(&pipeline->tables[i], &p4_program.tables[i]);
    for (unsigned i = 0; whole && i < p4_program.array_count; i++)
        whole = (pipeline->arrays[i] = create_array(&p4_program.arrays[i])) != NULL;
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
    }
    for (unsigned i = 0; i < p4_program.array_count; i++)
        free(pipeline->arrays[i]);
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

static uint32_t hash_of(unsigned table, const uint64_t *key)
{
    return p4_hash(key, p4_program.tables[table].keys.count);
}

bool p4_table_set(struct p4_pipeline *pipeline, unsigned table, const struct p4_entry *entry)
{
    struct p4_table *instance = &pipeline->tables[table];
    int32_t position =
        rte_hash_add_key_with_hash(instance->hash, entry->key, hash_of(table, entry->key));
    if (position >= 0)
        instance->entries[position] = *entry;
    return position >= 0;
}

bool p4_table_delete(struct p4_pipeline *pipeline, unsigned table, const uint64_t *key)
{
    return rte_hash_del_key_with_hash(pipeline->tables[table].hash, key, hash_of(table, key)) >= 0;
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
