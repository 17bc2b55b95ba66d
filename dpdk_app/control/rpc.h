/* JSON-RPC 2.0 on a Unix socket, served by the control core (docs/reference/rpc.md). */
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

/* What another product's interface adds around every call. */
struct rpc_dialect {
    /* May change the parameters, or refuse them. */
    bool (*before_call)(const char *method, json_t *params, struct failure *why);
    /* Once a call that changes something has succeeded, and its operations have ended. */
    void (*after_call)(const char *method, const json_t *params);
};

/* app/ defines these. The groups end with NULL, and each of them with an empty entry. */
extern const struct rpc_method *const rpc_method_groups[];
extern const struct rpc_dialect rpc_dialect;

extern const struct rpc_method rpc_own_methods[], rpc_tenant_methods[], rpc_member_methods[],
    rpc_pipeline_methods[], rpc_port_methods[], rpc_local_methods[], rpc_policy_methods[],
    rpc_tuning_methods[], rpc_status_methods[], rpc_volume_methods[], rpc_opening_methods[],
    rpc_metrics_methods[], rpc_key_methods[], rpc_owner_methods[], rpc_mirror_methods[],
    rpc_vhost_methods[], rpc_sharing_methods[];

/* Of the call that is being handled. */
extern enum owner rpc_caller;
extern const char *rpc_method_name;
/* Calls are checked, but touch no disk, address, port or kernel policy. */
extern bool rpc_is_rehearsal;

struct tenant *rpc_find_tenant(const char *name, struct failure *why);
struct volume *rpc_find_volume(const char *name_or_uuid, struct failure *why);
/* That it is being served, and that nothing else is being done to it. */
bool rpc_check_open(const struct volume *volume, struct failure *why);
struct subsystem *rpc_find_subsystem(const char *nqn, bool discovery_too, struct failure *why);

/* A bitmap of the local paths that a list names. */
unsigned rpc_read_local_paths(const json_t *names);
/* Turns a list of names into a set, by number. */
bool rpc_read_tenants(const json_t *names, struct tenant_set *set, struct failure *why);

/* Changes those of a host's keys that the parameters name. */
bool rpc_take_keys(const json_t *params, struct host_keys *keys, struct failure *why);
/* Adds their names to a description, and returns it. */
json_t *rpc_with_keys(json_t *description, const struct host_keys *keys);
/* By name: whether a host has it. */
json_t *rpc_describe_keys(void);
/* The parameters of nvmf_set_config, or NULL while they are the defaults. */
json_t *rpc_describe_dhchap_choices(void);

struct tenant *rpc_create_tenant(const char *name, enum lane lane, struct failure *why);

/* The parameters that would make or set it again. Those that are const are borrowed, or NULL. */
json_t *rpc_describe_tenant_settings(const struct tenant *tenant);
const json_t *rpc_tenant_members(const struct tenant *tenant);
const json_t *rpc_tenant_policy(const struct tenant *tenant);
json_t *rpc_describe_listener_settings(const struct listener *listener);
const json_t *rpc_port_settings(void); /* a list */
/* False once a volume that its ranges name has been made anew. */
bool rpc_policy_is_current(const struct tenant *tenant);
/* For a tenant that is going. */
void rpc_forget_members(const struct tenant *tenant);
void rpc_forget_policy(const struct tenant *tenant);

json_t *rpc_describe_controller(const struct controller *controller);
extern const char *const io_counter_names[];

/* Parts of the status. The last two may be NULL. */
json_t *rpc_describe_health(const struct volume *volume);
json_t *rpc_describe_mirror(const struct volume *volume);  /* NULL unless it is a source */
json_t *rpc_describe_sharing(const struct volume *volume); /* NULL unless it is shared */
json_t *
rpc_describe_reservations(const struct volume *volume); /* NULL while nobody is registered */
json_t *rpc_describe_vhost_sockets(void);
json_t *rpc_describe_devices(void);
json_t *rpc_describe_ports(void);
json_t *rpc_describe_refusals(void);
json_t *rpc_describe_engine(void);
json_t *rpc_describe_mediation(const struct tenant *tenant);

#define RPC_ERROR(why, ...) (failure_set(why, __VA_ARGS__), (json_t *)NULL)

/* json_unpack, refusing keys that the format does not name. */
bool rpc_unpack(json_t *params, struct failure *why, const char *format, ...);

/* From a list of texts to an object with those keys, and back. NULL gives NULL. */
json_t *rpc_set_of(const json_t *names);
json_t *rpc_keys_of(json_t *set);
/* A message that was cut to length may end in part of a character, which this leaves out. */
json_t *rpc_text(const char *message);
/* Makes a call, as if it had come by the socket, but does not wait for its operations. */
json_t *rpc_call(const char *method, json_t *params, struct failure *why);
/* How many calls that change something have succeeded. */
uint64_t rpc_change_count(enum owner caller);

/* A request or a batch. Unless it says `"wait": false`, a call is over when its operations are. */
struct rpc_job {
    json_t *requests, *replies; /* lists; NULL while there is no job */
    bool is_batch;
    size_t done_count;
    json_t *result; /* of the call that waits for `outcome` */
    struct outcome *outcome;
};

bool rpc_job_waits(const struct rpc_job *job);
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
