/* JSON-RPC 2.0 on a Unix socket, served by the control core (docs/rpc.md). */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "common/failure.h"
#include "dpdk_app/nvme/controller.h"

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
    rpc_tuning_methods[], rpc_status_methods[], rpc_volume_methods[], rpc_access_methods[],
    rpc_framework_methods[], rpc_saving_methods[], rpc_qos_methods[], rpc_stats_methods[],
    rpc_metrics_methods[], rpc_plugin_methods[], rpc_key_methods[];

struct tenant *rpc_find_tenant(const char *name, struct failure *why);
struct volume *rpc_find_volume(const char *name_or_uuid, struct failure *why);
struct subsystem *rpc_find_subsystem(const char *nqn, bool discovery_too, struct failure *why);
struct allowed_host *rpc_find_host(const struct subsystem *subsystem, const char *host_nqn,
                                   struct failure *why);
/* Changes those of a host's keys that the parameters name. */
bool rpc_take_keys(const json_t *params, struct host_keys *keys, struct failure *why);
/* Adds their names to a description, and returns it. */
json_t *rpc_with_keys(json_t *description, const struct host_keys *keys);
/* The parameters of nvmf_set_config, or NULL while they are the defaults. */
json_t *rpc_describe_dhchap_choices(void);
bool rpc_check_transport(const char *name, struct failure *why);
bool rpc_admit_guests(struct subsystem *subsystem, struct failure *why);
void rpc_set_tenant_caps(struct tenant *tenant, struct caps caps);

/* Takes away SPDK's parameters that make no difference, and refuses those that laneway lacks. */
bool rpc_sift_params(const char *method, json_t *params, struct failure *why);
/* Keeps what a saved configuration will need of a call. */
void rpc_note_success(const char *method, const json_t *params, const json_t *result);
/* The params of a bdev_delay_create that came before this base, or NULL. */
json_t *rpc_take_awaiting_delay(const char *base_name);
/* The method and params that made it. */
const json_t *rpc_volume_origin(const struct volume *volume);

/* The first four are also the parameters that would make it. */
json_t *rpc_describe_tenant_settings(const struct tenant *tenant);
json_t *rpc_describe_subsystem_settings(const struct subsystem *subsystem);
json_t *rpc_describe_namespace(const struct namespace_entry *entry);
json_t *rpc_describe_listener(const struct port *port);
json_t *rpc_describe_controller(const struct controller *controller);
json_t *rpc_describe_transports(void);

extern const char *const io_counter_names[];

/* Parts of the status. The last two may be NULL. */
json_t *rpc_describe_devices(void);
json_t *rpc_describe_ports(void);
json_t *rpc_describe_refusals(void);
json_t *rpc_describe_engine(void);
json_t *rpc_describe_mediation(const struct tenant *tenant);

#define RPC_ERROR(why, ...) (failure_set(why, __VA_ARGS__), (json_t *)NULL)

/* json_unpack, refusing keys that the format does not name. */
bool rpc_unpack(json_t *params, struct failure *why, const char *format, ...);

/* A request or a batch. A call that removes something is over only when that has gone. */
struct rpc_job {
    json_t *requests, *replies; /* lists; NULL while there is no job */
    bool is_batch;
    size_t done_count;
    uint64_t first_mark, end_mark; /* of the last call's retirements */
};

void rpc_job_begin(struct rpc_job *job, const char *text, size_t length);
/* False while it has to wait. */
bool rpc_job_advance(struct rpc_job *job);
/* The reply, or NULL if none is due. */
json_t *rpc_job_end(struct rpc_job *job);
json_t *rpc_error_reply(json_t *id, int code, const char *message);

bool rpc_server_open(const char *path, struct failure *why);
/* Those that came with the request being answered, until it is; NULL unless there are `count`. */
const int *rpc_server_descriptors(unsigned count);
/* Whether some came that the target had no room for. */
bool rpc_server_lost_descriptors(void);
void rpc_server_close(void);
