/* Checks requests and finds their methods. */
#include "dpdk_app/control/rpc.h"

#include <string.h>

#include "dpdk_app/control/spdk/qos.h"
#include "dpdk_app/control/retirement.h"
#include "dpdk_app/runtime/log.h"

static json_t *get_methods(json_t *params, struct failure *why);

static const struct rpc_method own_methods[] = {{"rpc_get_methods", get_methods}, {0}};
static const struct rpc_method *const method_groups[] = {
    own_methods,           rpc_bdev_methods,   rpc_nvmf_methods,   rpc_tenant_methods,
    rpc_pipeline_methods,  rpc_port_methods,   rpc_local_methods,  rpc_policy_methods,
    rpc_tuning_methods,    rpc_status_methods, rpc_volume_methods, rpc_access_methods,
    rpc_framework_methods, rpc_saving_methods, rpc_qos_methods,    rpc_stats_methods,
    rpc_metrics_methods,   rpc_plugin_methods, rpc_key_methods};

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
    for (size_t i = 0; i < ARRAY_LENGTH(method_groups); i++) {
        for (const struct rpc_method *method = method_groups[i]; method->name; method++)
            json_array_append_new(names, json_string(method->name));
    }
    return names;
}

static rpc_handler *find_handler(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(method_groups); i++) {
        for (const struct rpc_method *method = method_groups[i]; method->name; method++) {
            if (strcmp(method->name, name) == 0)
                return method->handler;
        }
    }
    return NULL;
}

json_t *rpc_error_reply(json_t *id, int code, const char *message)
{
    /* A message that was cut to length may end in part of a character. */
    size_t length = strlen(message);
    json_t *text;
    while (!(text = json_stringn(message, length)) && length)
        length--;
    return json_pack("{ss sO? s{si so}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
                     "message", text);
}

static json_t *call(const char *name, json_t *params, struct failure *why)
{
    rpc_handler *handler = find_handler(name);
    if (!handler)
        return RPC_ERROR(why, RPC_NO_SUCH_METHOD, "Method not found: %s", name);
    json_t *result = rpc_sift_params(name, params, why) ? handler(params, why) : NULL;
    if (result && !strstr(name, "_get_")) {
        rpc_note_success(name, params, result);
        qos_follow();
    }
    return result;
}

static void create_awaiting_delay(const json_t *result)
{
    const char *name = json_string_value(result);
    json_t *params = name && volume_by_name(name) ? rpc_take_awaiting_delay(name) : NULL;
    struct failure why = {.text = "out of memory"};
    json_t *made = params ? call("bdev_delay_create", params, &why) : NULL;
    if (params && !made)
        log_line("cannot delay volume \"%s\": %s", name, why.text);
    json_decref(made);
    json_decref(params);
}

static json_t *answer_one(json_t *request)
{
    json_t *id = json_object_get(request, "id");
    json_t *params = json_object_get(request, "params");
    const char *version = json_string_value(json_object_get(request, "jsonrpc"));
    const char *name = json_string_value(json_object_get(request, "method"));
    if (!version || strcmp(version, "2.0") != 0 || !name)
        return rpc_error_reply(id, RPC_INVALID_REQUEST,
                               "a request is an object with jsonrpc \"2.0\" and a method");

    struct failure why = {RPC_INTERNAL_ERROR, "out of memory"};
    json_t *no_params = json_object();
    json_t *result = call(name, params && !json_is_null(params) ? params : no_params, &why);
    json_decref(no_params);
    create_awaiting_delay(result);

    if (!id) {
        json_decref(result);
        return NULL;
    }
    if (!result)
        return rpc_error_reply(id, why.code, why.text);
    return json_pack("{ss sO so}", "jsonrpc", "2.0", "id", id, "result", result);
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
    while (!retirements_pending(job->first_mark, job->end_mark)) {
        json_t *request = json_array_get(job->requests, job->done_count++);
        if (!request)
            return true;
        job->first_mark = retirements_mark();
        json_array_append_new(job->replies, answer_one(request));
        job->end_mark = retirements_mark();
    }
    return false;
}

json_t *rpc_job_end(struct rpc_job *job)
{
    bool whole = job->is_batch && json_array_size(job->replies);
    json_t *reply = json_incref(whole ? job->replies : json_array_get(job->replies, 0));
    json_decref(job->requests);
    json_decref(job->replies);
    *job = (struct rpc_job){0};
    return reply;
}
