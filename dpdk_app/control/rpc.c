/* Checks requests and finds their methods. */
#include "dpdk_app/control/rpc.h"

#include <string.h>

#include "dpdk_app/control/operation.h"

enum owner rpc_caller;
const char *rpc_method_name;
bool rpc_is_rehearsal;
static uint64_t change_counts[OWNER_COUNT];

bool rpc_unpack(json_t *params, struct failure *why, const char *format, ...)
{
    json_error_t error;
    va_list arguments;
    va_start(arguments, format);
    int result = json_vunpack_ex(params, &error, JSON_STRICT, format, arguments);
    va_end(arguments);
    if (result == 0)
        return true;
    const char *unknown = strstr(error.text, "left unpacked: ");
    if (unknown)
        return FAIL(why, RPC_INVALID_PARAMS, "unsupported parameter%s", strchr(unknown, ':'));
    return FAIL(why, RPC_INVALID_PARAMS, "%s", error.text);
}

static json_t *get_methods(json_t *params, struct failure *why)
{
    int ignored;
    if (!rpc_unpack(params, why, "{s?b s?b}", "current", &ignored, "include_aliases", &ignored))
        return NULL;
    json_t *names = json_array();
    for (size_t i = 0; rpc_method_groups[i]; i++) {
        for (const struct rpc_method *method = rpc_method_groups[i]; method->name; method++)
            json_array_append_new(names, json_string(method->name));
    }
    return names;
}

const struct rpc_method rpc_own_methods[] = {{"rpc_get_methods", get_methods}, {0}};

static rpc_handler *find_handler(const char *name)
{
    for (size_t i = 0; rpc_method_groups[i]; i++) {
        for (const struct rpc_method *method = rpc_method_groups[i]; method->name; method++) {
            if (strcmp(method->name, name) == 0)
                return method->handler;
        }
    }
    return NULL;
}

json_t *rpc_text(const char *message)
{
    size_t length = strlen(message);
    json_t *text;
    while (!(text = json_stringn(message, length)) && length)
        length--;
    return text;
}

json_t *rpc_set_of(const json_t *names)
{
    json_t *set = names ? json_object() : NULL;
    for (size_t i = 0; i < json_array_size(names); i++)
        json_object_set_new(set, json_string_value(json_array_get(names, i)), json_true());
    return set;
}

json_t *rpc_keys_of(json_t *set)
{
    json_t *names = set ? json_array() : NULL, *value;
    const char *name;
    json_object_foreach (set, name, value)
        json_array_append_new(names, json_string(name));
    return names;
}

json_t *rpc_error_reply(json_t *id, int code, const char *message)
{
    return json_pack("{ss sO? s{si so}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
                     "message", rpc_text(message));
}

json_t *rpc_call(const char *method, json_t *params, struct failure *why)
{
    rpc_handler *handler = find_handler(method);
    if (!handler)
        return RPC_ERROR(why, RPC_NO_SUCH_METHOD, "Method not found: %s", method);
    rpc_method_name = method;
    return rpc_dialect.before_call(method, params, why) ? handler(params, why) : NULL;
}

uint64_t rpc_change_count(enum owner caller)
{
    return change_counts[caller];
}

static enum owner caller_of(const json_t *request)
{
    const char *owner = json_string_value(json_object_get(request, "owner")) ?: "";
    return strcmp(owner, owner_name(OWNER_AGENT)) == 0 ? OWNER_AGENT : OWNER_RPC;
}

static void reply_to(struct rpc_job *job, json_t *request, json_t *result,
                     const struct failure *why)
{
    json_t *id = json_object_get(request, "id");
    const char *method = json_string_value(json_object_get(request, "method"));
    if (result && !strstr(method, "_get_")) {
        change_counts[caller_of(request)] += !strstr(method, "_local_attach");
        rpc_dialect.after_call(method, json_object_get(request, "params"));
    }
    if (id)
        json_array_append_new(job->replies, result ? json_pack("{ss sO sO}", "jsonrpc", "2.0", "id",
                                                               id, "result", result)
                                                   : rpc_error_reply(id, why->code, why->text));
    json_decref(result);
}

static void conclude_call(struct rpc_job *job)
{
    const struct failure *why = &job->outcome->why;
    if (why->code)
        json_decref(job->result);
    reply_to(job, json_array_get(job->requests, job->done_count - 1),
             why->code ? NULL : job->result, why);
    outcome_abandon(job->outcome);
    job->outcome = NULL;
    job->result = NULL;
}

static void begin_call(struct rpc_job *job, json_t *request)
{
    const char *version = json_string_value(json_object_get(request, "jsonrpc"));
    const char *method = json_string_value(json_object_get(request, "method"));
    if (!version || strcmp(version, "2.0") != 0 || !method) {
        json_array_append_new(
            job->replies,
            rpc_error_reply(json_object_get(request, "id"), RPC_INVALID_REQUEST,
                            "a request is an object with jsonrpc \"2.0\" and a method"));
        return;
    }
    if (json_is_null(json_object_get(request, "params") ?: json_null()))
        json_object_set_new(request, "params", json_object());
    rpc_caller = caller_of(request);
    struct failure why = {RPC_INTERNAL_ERROR, "out of memory"};
    outcome_begin();
    json_t *result = rpc_call(method, json_object_get(request, "params"), &why);
    struct outcome *outcome = outcome_end();
    rpc_caller = OWNER_RPC;
    if (result && outcome &&
        (outcome->why.code || !json_is_false(json_object_get(request, "wait")))) {
        job->result = result;
        job->outcome = outcome;
        return;
    }
    outcome_abandon(outcome);
    reply_to(job, request, result, &why);
}

bool rpc_job_waits(const struct rpc_job *job)
{
    return job->outcome && job->outcome->pending_count;
}

void rpc_job_begin(struct rpc_job *job, const char *text, size_t length)
{
    json_error_t error;
    json_t *request = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
    *job = (struct rpc_job){.replies = json_array(), .is_batch = json_array_size(request)};
    job->requests = job->is_batch ? request : json_pack("[o*]", request);
    if (!request)
        json_array_append_new(job->replies, rpc_error_reply(NULL, RPC_PARSE_ERROR, error.text));
}

bool rpc_job_advance(struct rpc_job *job)
{
    while (!rpc_job_waits(job)) {
        if (job->outcome)
            conclude_call(job);
        if (job->done_count == json_array_size(job->requests))
            return true;
        begin_call(job, json_array_get(job->requests, job->done_count++));
    }

    return false;
}

json_t *rpc_job_end(struct rpc_job *job)
{
    bool whole = job->is_batch && json_array_size(job->replies);
    json_t *reply = json_incref(whole ? job->replies : json_array_get(job->replies, 0));
    outcome_abandon(job->outcome);
    json_decref(job->result);
    json_decref(job->requests);
    json_decref(job->replies);
    *job = (struct rpc_job){0};
    return reply;
}
