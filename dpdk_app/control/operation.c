#include "dpdk_app/control/operation.h"

#include <stdlib.h>

#include "dpdk_app/control/rpc.h"
#include "dpdk_app/runtime/core.h"

enum { MAX_KEPT_FAILURES = 4096 };
#define MIN_PAUSE_NS (NS_PER_MS / 2)
#define MAX_PAUSE_NS (20 * NS_PER_MS)

static struct list operations = {&operations, &operations};
static struct outcome *present;
static json_t *failures;
static uint64_t finished_counts[OWNER_COUNT];

void outcome_begin(void)
{
    present = calloc(1, sizeof(*present));
}

struct outcome *outcome_end(void)
{
    struct outcome *outcome = present;
    present = NULL;
    if (outcome && (outcome->pending_count || outcome->why.code))
        return outcome;
    free(outcome);
    return NULL;
}

void outcome_abandon(struct outcome *outcome)
{
    if (outcome && outcome->pending_count)
        outcome->abandoned = true;
    else
        free(outcome);
}

/* Asking can disturb the data cores, so one that has lasted long is asked less often. */
static bool poll_operations(struct poller *poller, struct core *core)
{
    bool finished = false;
    LIST_EACH (operation, &operations, struct operation, link) {
        if (!operation->try_finish || core->now_ns < operation->next_try_ns)
            continue;
        operation->next_try_ns =
            core->now_ns +
            MIN(MIN_PAUSE_NS + (core->now_ns - operation->began_ns) / 8, MAX_PAUSE_NS);
        if (operation->try_finish(operation)) {
            operation_finish(operation);
            finished = true;
        }
    }
    if (list_empty(&operations))
        list_remove(&poller->link);
    return finished;
}

void *operation_begin(size_t bytes, bool (*try_finish)(struct operation *), const char *volume_name,
                      const char *format, ...)
{
    static struct poller poller = {.poll = poll_operations, .expecting = true};
    struct operation *operation = calloc(1, bytes);
    if (!operation)
        return NULL;
    va_list arguments;
    va_start(arguments, format);
    operation->description =
        json_pack("{ss? so?}", "volume", volume_name, "text", json_vsprintf(format, arguments));
    va_end(arguments);
    operation->caller = rpc_caller;
    operation->try_finish = try_finish;
    operation->began_ns = CONTROL_CORE->now_ns;
    if ((operation->outcome = present))
        present->pending_count++;
    list_append(&operations, &operation->link);
    core_add_poller(CONTROL_CORE, &poller);
    return operation;
}

void operation_finish(struct operation *operation)
{
    struct outcome *outcome = operation->outcome;
    if (operation->why.code && outcome && !outcome->why.code)
        outcome->why = operation->why;
    if (operation->why.code && outcome && outcome->abandoned &&
        json_array_size(failures) < MAX_KEPT_FAILURES) {
        json_object_set_new(operation->description, "text", rpc_text(operation->why.text));
        json_array_append(failures = failures ?: json_array(), operation->description);
    }
    if (outcome && !--outcome->pending_count && outcome->abandoned)
        free(outcome);
    finished_counts[operation->caller]++;
    list_remove(&operation->link);
    json_decref(operation->description);
    free(operation);
}

json_t *operations_describe(void)
{
    json_t *list = json_array();
    LIST_EACH (operation, &operations, struct operation, link)
        json_array_append(list, operation->description);
    return list;
}

json_t *operations_take_failures(const json_t *volume_names)
{
    json_t *taken = json_array(), *left = json_array(), *failure;
    size_t index;
    json_array_foreach (failures, index, failure) {
        const char *name = json_string_value(json_object_get(failure, "volume")) ?: "";
        json_array_append(!volume_names || json_object_get(volume_names, name) ? taken : left,
                          failure);
    }
    json_decref(failures);
    failures = left;
    return taken;
}

bool operations_pending(void)
{
    return !list_empty(&operations);
}

uint64_t operations_finished_count(enum owner caller)
{
    return finished_counts[caller];
}
