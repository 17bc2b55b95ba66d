/* The in-process pipelines' tables, counters and meters, by their names in the P4 program. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/control/rpc.h"
#include "dpdk_app/control/tables.h"
#include "dpdk_app/pipeline/instances.h"
#include "dpdk_app/pipeline/runtime.h"
#include "dpdk_app/runtime/core.h"

/* "cores" is the one that every data core runs on commands; "ports" is the raw ports' own. */
static bool find_pipeline(const char *name, bool *on_ports, struct failure *why)
{
    *on_ports = name && strcmp(name, "ports") == 0;
    if (name && !*on_ports && strcmp(name, "cores") != 0)
        return FAIL(why, RPC_INVALID_PARAMS, "pipeline must be \"cores\" or \"ports\"");
    return !*on_ports || port_pipelines[0] || FAIL(why, -ENODEV, "the target has no raw port");
}

static bool find_table(const char *name, bool on_ports, unsigned *table, struct failure *why)
{
    int found = p4_find_table(name);
    if (found < 0)
        return FAIL(why, RPC_INVALID_PARAMS, "the P4 program has no table \"%s\"", name);
    if (!on_ports && pdu_stage_owns_table(found))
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

static bool read_key(json_t *key, json_int_t prefix_length, struct table_change *change,
                     struct failure *why)
{
    const struct p4_table_info *table = &p4_program.tables[change->table];
    uint64_t *values = change->entry.key;
    if (!read_values("key", key, &table->keys, values, why))
        return false;
    if (!table->has_prefix)
        return prefix_length < 0 ||
               FAIL(why, RPC_INVALID_PARAMS, "table \"%s\" takes no prefix_length", table->name);
    unsigned last = table->keys.count - 1, bits = table->keys.items[last].bits;
    if (prefix_length < 0 || prefix_length > bits)
        return FAIL(why, RPC_INVALID_PARAMS, "prefix_length must be from 0 to %u", bits);
    if (p4_prefix(values[last], bits, prefix_length) != values[last])
        return FAIL(why, RPC_INVALID_PARAMS, "key[%u] has bits set beyond its prefix", last);
    values[last + 1] = prefix_length;
    return true;
}

static json_t *set_entry(json_t *params, struct failure *why)
{
    const char *pipeline = NULL, *table_name, *action_name;
    json_t *key, *arguments = NULL;
    json_int_t prefix_length = -1, cookie = 0;
    bool on_ports;
    struct table_change change = {0};
    if (!rpc_unpack(params, why, "{s?s ss so s?I ss s?o s?I}", "pipeline", &pipeline, "table",
                    &table_name, "key", &key, "prefix_length", &prefix_length, "action",
                    &action_name, "arguments", &arguments, "cookie", &cookie) ||
        !find_pipeline(pipeline, &on_ports, why) ||
        !find_table(table_name, on_ports, &change.table, why))
        return NULL;
    const struct p4_table_info *table = &p4_program.tables[change.table];
    int action = p4_find_action(change.table, action_name);
    if (action < 0 || !table->actions[action].in_entries)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "table \"%s\" has no action \"%s\"", table_name,
                         action_name);
    change.entry.action = action;
    change.entry.cookie = cookie;
    if (!read_key(key, prefix_length, &change, why) ||
        !read_values("arguments", arguments, &table->actions[action].parameters,
                     change.entry.arguments, why))
        return NULL;
    if (!(on_ports ? tables_change_on_ports : tables_change)(change))
        return RPC_ERROR(why, -ENOSPC, "table \"%s\" is full", table_name);
    return json_true();
}

static json_t *delete_entry(json_t *params, struct failure *why)
{
    const char *pipeline = NULL, *table_name;
    json_t *key;
    json_int_t prefix_length = -1;
    bool on_ports;
    struct table_change change = {.deleting = true};
    if (!rpc_unpack(params, why, "{s?s ss so s?I}", "pipeline", &pipeline, "table", &table_name,
                    "key", &key, "prefix_length", &prefix_length) ||
        !find_pipeline(pipeline, &on_ports, why) ||
        !find_table(table_name, on_ports, &change.table, why) ||
        !read_key(key, prefix_length, &change, why))
        return NULL;
    if (!(on_ports ? tables_change_on_ports : tables_change)(change))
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

static json_t *describe_entry(const struct p4_table_info *table, const struct p4_entry *entry)
{
    const struct p4_action_info *action = &table->actions[entry->action];
    json_t *length =
        table->has_prefix ? json_integer((json_int_t)entry->key[table->keys.count]) : NULL;
    return json_pack("{so so* ss so so*}", "key", list_values(entry->key, table->keys.count),
                     "prefix_length", length, "action", action->name, "arguments",
                     list_values(entry->arguments, action->parameters.count), "cookie",
                     entry->cookie ? json_integer(entry->cookie) : NULL);
}

static json_t *get_entries(json_t *params, struct failure *why)
{
    const char *pipeline = NULL, *table_name;
    unsigned table;
    bool on_ports;
    if (!rpc_unpack(params, why, "{s?s ss}", "pipeline", &pipeline, "table", &table_name) ||
        !find_pipeline(pipeline, &on_ports, why) || !find_table(table_name, on_ports, &table, why))
        return NULL;
    const struct p4_pipeline *master = on_ports ? port_pipelines[0] : core_pipelines[0];
    json_t *list = json_array();
    uint32_t cursor = 0;
    const struct p4_entry *entry;
    while ((entry = p4_table_next(master, table, &cursor)))
        json_array_append_new(list, describe_entry(&p4_program.tables[table], entry));
    return list;
}

static json_t *get_counter(json_t *params, struct failure *why)
{
    const char *pipeline = NULL, *name;
    bool on_ports;
    if (!rpc_unpack(params, why, "{s?s ss}", "pipeline", &pipeline, "counter", &name) ||
        !find_pipeline(pipeline, &on_ports, why))
        return NULL;
    int array = p4_find_array(name);
    if (array < 0)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "the P4 program has no counter \"%s\"", name);
    uint64_t *totals = calloc(p4_program.arrays[array].size, sizeof(*totals));
    if (!totals)
        return NULL;
    tables_add_array(array, on_ports, totals);
    json_t *list = list_values(totals, p4_program.arrays[array].size);
    free(totals);
    return list;
}

static int find_meter(const char *name, struct failure *why)
{
    bool on_ports;
    if (!find_pipeline("ports", &on_ports, why))
        return -1;
    int meter = p4_find_meter(name);
    if (meter < 0)
        failure_set(why, RPC_INVALID_PARAMS, "the P4 program has no meter \"%s\"", name);
    return meter;
}

static json_t *set_meter(json_t *params, struct failure *why)
{
    const char *name;
    json_int_t index, rates[4] = {0};
    if (!rpc_unpack(params, why, "{ss sI s?[IIII]}", "meter", &name, "index", &index, "rates",
                    &rates[0], &rates[1], &rates[2], &rates[3]))
        return NULL;
    int meter = find_meter(name, why);
    if (meter < 0)
        return NULL;
    if (index < 0 || index >= p4_program.meters[meter].size)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "index must be below %u",
                         p4_program.meters[meter].size);
    if ((rates[0] | rates[1] | rates[2] | rates[3]) < 0 ||
        !p4_meter_set(port_pipelines[0], meter, index,
                      (struct p4_rates){rates[0], rates[1], rates[2], rates[3]}))
        return RPC_ERROR(why, RPC_INVALID_PARAMS,
                         "rates and bursts must be above 0, and the peak rate no lower");
    return json_true();
}

static json_t *get_meter(json_t *params, struct failure *why)
{
    const char *name;
    int meter = rpc_unpack(params, why, "{ss}", "meter", &name) ? find_meter(name, why) : -1;
    if (meter < 0)
        return NULL;
    json_t *list = json_array();
    for (uint32_t index = 0; index < p4_program.meters[meter].size; index++) {
        struct p4_rates rates = p4_meter_rates(port_pipelines[0], meter, index);
        const uint64_t values[] = {rates.committed_per_s, rates.committed_burst, rates.peak_per_s,
                                   rates.peak_burst};
        json_array_append_new(list, rates.peak_per_s ? list_values(values, ARRAY_LENGTH(values))
                                                     : json_null());
    }
    return list;
}

const struct rpc_method rpc_pipeline_methods[] = {
    {"laneway_p4_set_entry", set_entry},
    {"laneway_p4_delete_entry", delete_entry},
    {"laneway_p4_get_entries", get_entries},
    {"laneway_p4_get_counter", get_counter},
    {"laneway_p4_set_meter", set_meter},
    {"laneway_p4_get_meter", get_meter},
    {0},
};
