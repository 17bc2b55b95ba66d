/* JSON-RPC 2.0 on a Unix socket, served by the control core (docs/rpc.md). */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "common/failure.h"

enum {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_NO_SUCH_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
};

/* Returns the result, or NULL with `why` set. Its code is one of the above, or a negative errno. */
typedef json_t *rpc_handler(json_t *params, struct failure *why);

struct rpc_method {
    const char *name;
    rpc_handler *handler;
};

/* Each ends with an empty entry. */
extern const struct rpc_method rpc_bdev_methods[], rpc_nvmf_methods[], rpc_tenant_methods[],
    rpc_pipeline_methods[], rpc_port_methods[], rpc_local_methods[], rpc_policy_methods[],
    rpc_tuning_methods[], rpc_status_methods[];

struct tenant;
struct tenant *rpc_find_tenant(const char *name, struct failure *why);

/* Parts of the status. The last two may be NULL. */
json_t *rpc_describe_devices(void);
json_t *rpc_describe_ports(void);
json_t *rpc_describe_engine(void);
json_t *rpc_describe_mediation(const struct tenant *tenant);

#define RPC_ERROR(why, ...) (failure_set(why, __VA_ARGS__), (json_t *)NULL)

/* json_unpack, refusing keys that the format does not name. */
bool rpc_unpack(json_t *params, struct failure *why, const char *format, ...);

/* The reply to a request or a batch, or NULL if none is due. */
json_t *rpc_answer(const char *text, size_t length);
json_t *rpc_error_reply(json_t *id, int code, const char *message);

bool rpc_server_open(const char *path, struct failure *why);
/* Those that came with the request being answered, until it is; NULL unless there are `count`. */
const int *rpc_server_descriptors(unsigned count);
void rpc_server_close(void);
