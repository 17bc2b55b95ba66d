/* The in-process pipeline's tables, by the names in the P4 program. */
#include <errno.h>

#include "dpdk_app/control/rpc.h"
#include "dpdk_app/control/tables.h"
#include "dpdk_app/core/core.h"

static bool find_table(const char *name, unsigned *table, struct failure *why)
{
    int found = p4_find_table(name);
    if (found < 0)
        return FAIL(why, RPC_INVALID_PARAMS, "the P4 program has no table \"%s\"", name);
    if (pdu_stage_owns_table(found))
        return FAIL(why, RPC_INVALID_PARAMS, "table \"%s\" is the target's own", name);
    *table = found;
    return true;
}

static bool read_values(const char *what, json_t *list, const struct p4_fields *fields,
                        uint64_t *values, struct failure *why)
{
    if ((list && !json_is_array(list)) || json_array_size(list) != fields->count)
        return FAIL(why, RPC_INVALID_PARAMS, "%s must be a list of %u integers", what,
                    fields->count);
    for (unsigned i = 0; i < fields->count; i++) {
        json_t *item = json_array_get(list, i);
        values[i] = (uint64_t)json_integer_value(item);
        if (!json_is_integer(item) || values[i] > UINT64_MAX >> (64 - fields->items[i].bits))
            return FAIL(why, RPC_INVALID_PARAMS, "%s[%u] must be an integer of at most %u bits",
                        what, i, fields->items[i].bits);
    }
    return true;
}

static json_t *set_entry(json_t *params, struct failure *why)
{
    const char *table_name, *action_name;
    json_t *key, *arguments = NULL;
    struct table_change change = {0};
    if (!rpc_unpack(params, why, "{ss so ss s?o}", "table", &table_name, "key", &key, "action",
                    &action_name, "arguments", &arguments) ||
        !find_table(table_name, &change.table, why))
        return NULL;
    const struct p4_table_info *table = &p4_program.tables[change.table];
    int action = p4_find_action(change.table, action_name);
    if (action < 0 || !table->actions[action].in_entries)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "table \"%s\" has no action \"%s\"", table_name,
                         action_name);
    change.entry.action = action;
    if (!read_values("key", key, &table->keys, change.entry.key, why) ||
        !read_values("arguments", arguments, &table->actions[action].parameters,
                     change.entry.arguments, why))
        return NULL;
    if (!tables_change(change))
        return RPC_ERROR(why, -ENOSPC, "table \"%s\" is full", table_name);
    return json_true();
}

static json_t *delete_entry(json_t *params, struct failure *why)
{
    const char *table_name;
    json_t *key;
    struct table_change change = {.deleting = true};
    if (!rpc_unpack(params, why, "{ss so}", "table", &table_name, "key", &key) ||
        !find_table(table_name, &change.table, why) ||
        !read_values("key", key, &p4_program.tables[change.table].keys, change.entry.key, why))
        return NULL;
    if (!tables_change(change))
        return RPC_ERROR(why, -ENOENT, "table \"%s\" has no such entry", table_name);
    return json_true();
}

static json_t *list_values(const uint64_t *values, unsigned count)
{
    json_t *list = json_array();
    for (unsigned i = 0; i < count; i++)
        json_array_append_new(list, json_integer((json_int_t)values[i]));
    return list;
}

static json_t *get_entries(json_t *params, struct failure *why)
{
    const char *table_name;
    unsigned position;
    if (!rpc_unpack(params, why, "{ss}", "table", &table_name) ||
        !find_table(table_name, &position, why))
        return NULL;
    const struct p4_table_info *table = &p4_program.tables[position];
    json_t *list = json_array();
    uint32_t cursor = 0;
    const struct p4_entry *entry;
    while ((entry = p4_table_next(CONTROL_CORE->pipeline, position, &cursor))) {
        const struct p4_action_info *action = &table->actions[entry->action];
        json_array_append_new(
            list, json_pack("{so ss so}", "key", list_values(entry->key, table->keys.count),
                            "action", action->name, "arguments",
                            list_values(entry->arguments, action->parameters.count)));
    }
    return list;
}

const struct rpc_method rpc_pipeline_methods[] = {
    {"laneway_p4_set_entry", set_entry},
    {"laneway_p4_delete_entry", delete_entry},
    {"laneway_p4_get_entries", get_entries},
    {0},
};
