/* Fabrics commands: Connect, and the properties that enable, reset and shut down a controller. */
#include <string.h>

#include "dpdk_app/runtime/log.h"
#include "dpdk_app/transport/shm/grant.h"
#include "dpdk_app/nvme/authentication.h"
#include "dpdk_app/nvme/commands.h"
#include "dpdk_app/nvme/io_command.h"
#include "dpdk_app/nvme/refusals.h"
#include "dpdk_app/nvme/readiness.h"

enum {
    PARAMETER_IN_DATA = 1 << 16,
    CC_FIXED_FIELDS = 0x3ff0, /* command set, page size and arbitration: only 0 is offered */
    READY_TIMEOUT_HALF_SECONDS = 30,
};
#define CAP_CONTIGUOUS_QUEUES (UINT64_C(1) << 16)
#define CAP_NVM_COMMAND_SET (UINT64_C(1) << 37)

static int bad_parameter(struct request *request, size_t where)
{
    request->result = where;
    return REFUSE(NVME_CONNECT_INVALID_PARAMETERS);
}
#define BAD_COMMAND_FIELD(field) \
    bad_parameter(request, offsetof(struct nvme_command, connect.field))
#define BAD_DATA_FIELD(field) \
    bad_parameter(request, PARAMETER_IN_DATA | offsetof(struct nvme_connect_data, field))

static void shape_queue(struct request *request)
{
    struct nvme_queue *queue = request->queue;
    const struct nvme_command *command = &request->command;
    queue->qid = command->connect.qid;
    queue->entries = command->connect.last_entry + 1;
    queue->flow_control = !(command->connect.attributes & NVME_CONNECT_NO_FLOW_CONTROL);
}

static void accept_connect(struct request *request, struct controller *controller)
{
    shape_queue(request);
    request->queue->controller = controller;
    controller->heard_ns = CONTROL_CORE->now_ns;
    request->result = controller->cntlid;
}

static int connect_admin_queue(struct request *request, struct subsystem *subsystem,
                               struct tenant *tenant, const struct nvme_connect_data *data)
{
    struct controller *controller = controller_create(subsystem, tenant, request->queue, data);
    if (!controller)
        return NVME_CONNECT_CONTROLLER_BUSY;
    controller->keep_alive_ms = request->command.connect.keep_alive_ms;
    accept_connect(request, controller);
    return NVME_SUCCESS;
}

static struct controller *find_controller(const struct subsystem *subsystem, uint16_t cntlid)
{
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (controller->cntlid == cntlid && !controller->admin->cancelled)
            return controller;
    }
    return NULL;
}

/* A host may connect a queue again before its core has noticed that the old one hung up. */
static bool qid_in_use(struct controller *controller, uint16_t qid)
{
    LIST_EACH (queue, &controller->io_queues, struct nvme_queue, link) {
        if (queue->qid != qid || queue->cancelled)
            continue;
        if (!queue->hung_up(queue))
            return true;
        queue_cancel(queue);
    }
    return false;
}

static int connect_io_queue(struct request *request, const struct subsystem *subsystem,
                            const struct nvme_connect_data *data)
{
    uint16_t qid = request->command.connect.qid;
    struct controller *controller = find_controller(subsystem, data->cntlid);
    if (!controller || strcmp(controller->host_nqn, data->host_nqn) != 0)
        return BAD_DATA_FIELD(cntlid) & NVME_STATUS_MASK; /* it may just have timed out */
    if (memcmp(controller->host_id, data->host_id, sizeof(data->host_id)) != 0)
        return BAD_DATA_FIELD(host_id);
    if (qid > controller->features.io_queue_count)
        return BAD_COMMAND_FIELD(qid);
    if (controller->status != NVME_CSTS_READY || qid_in_use(controller, qid))
        return NVME_COMMAND_SEQUENCE_ERROR;
    if (!controller_add_queue(controller, request->queue))
        return NVME_CONNECT_CONTROLLER_BUSY;
    accept_connect(request, controller);
    return NVME_SUCCESS;
}

/* The agent has said who this is, so the host NQN names only the path. */
static int connect_by_token(struct request *request, struct subsystem *subsystem,
                            const struct nvme_connect_data *data)
{
    if (request->command.connect.qid)
        return connect_io_queue(request, subsystem, data);
    struct grant *grant = grant_by_token(subsystem, data->host_id);
    if (!grant) {
        log_line("refused %s: its token for %s is unknown or spent", request->queue->peer,
                 subsystem->nqn);
        return REFUSE(NVME_CONNECT_INVALID_HOST);
    }
    int status = connect_admin_queue(request, subsystem, grant->terms.tenant, data);
    if (!status)
        grant_occupy(grant, request->queue->controller, LOCAL_SHARED);
    return status;
}

/* Nothing is said of the host's controllers until it has shown who it is. */
static int ask_for_proof(struct request *request, struct subsystem *subsystem,
                         const struct nvme_connect_data *data)
{
    if (request->queue->authentication) /* the key that it proved has just been replaced */
        return NVME_AUTHENTICATION_REQUIRED;
    uint16_t cntlid = request->command.connect.qid ? data->cntlid : controller_next_id(subsystem);
    if (!cntlid || !authentication_begin(request, cntlid))
        return NVME_CONNECT_CONTROLLER_BUSY;
    shape_queue(request);
    request->result = NVME_CONNECT_AUTHENTICATE | cntlid;
    return NVME_SUCCESS;
}

static int connect_host(struct request *request, struct subsystem *subsystem,
                        const struct nvme_connect_data *data)
{
    const struct nvme_queue *queue = request->queue;
    bool discovery = subsystem == discovery_subsystem;
    struct tenant *tenant = discovery ? NULL : subsystem_admits(subsystem, data->host_nqn);
    const char *complaint = refusal_of_channel(queue, subsystem, data->host_nqn);
    if (!discovery && !tenant) {
        log_line("refused %s: %s admits no tenant that lists host %s", queue->peer, subsystem->nqn,
                 data->host_nqn);
        return REFUSE(NVME_CONNECT_INVALID_HOST);
    }
    if (complaint) {
        log_line("refused %s: host %s at %s: %s", queue->peer, data->host_nqn, subsystem->nqn,
                 complaint);
        return REFUSE(NVME_CONNECT_INVALID_HOST);
    }
    if (tenant && tenant->mediated_only) {
        log_line("refused %s: tenant \"%s\" has a policy, so it may use only the mediated path",
                 queue->peer, tenant->name);
        return REFUSE(NVME_CONNECT_INVALID_HOST);
    }
    struct failure why;
    if (!standby_check(subsystem, &why)) {
        log_line("refused %s: %s", queue->peer, why.text);
        return NVME_CONNECT_CONTROLLER_BUSY;
    }
    const struct allowed_host *host = subsystem_find_host(subsystem, data->host_nqn);
    if (host && host->keys.dhchap && !authentication_proved(queue, host->keys.dhchap))
        return ask_for_proof(request, subsystem, data);
    if (request->command.connect.qid == 0)
        return connect_admin_queue(request, subsystem, tenant, data);
    return connect_io_queue(request, subsystem, data);
}

static int connect_queue(struct request *request)
{
    const struct nvme_command *command = &request->command;
    const struct nvme_connect_data *data = (const struct nvme_connect_data *)request->data;
    const struct nvme_queue *queue = request->queue;
    if (command->connect.format != 0)
        return REFUSE(NVME_CONNECT_INCOMPATIBLE_FORMAT);
    if (command->connect.last_entry == 0 || command->connect.last_entry >= MAX_QUEUE_ENTRIES)
        return BAD_COMMAND_FIELD(last_entry);
    if (!nqn_valid(data->host_nqn))
        return BAD_DATA_FIELD(host_nqn);
    if (!nqn_valid(data->subsystem_nqn))
        return BAD_DATA_FIELD(subsystem_nqn);

    struct subsystem *subsystem = subsystem_by_nqn(data->subsystem_nqn);
    bool discovery = subsystem == discovery_subsystem;
    if (!subsystem || !(discovery || subsystem->ports[queue->port->index])) {
        log_line("refused %s: no subsystem %s on that listener", queue->peer, data->subsystem_nqn);
        /* It may yet be created, and Linux deletes a controller that is told not to retry. */
        return BAD_DATA_FIELD(subsystem_nqn) & NVME_STATUS_MASK;
    }
    if (!command->connect.qid && !queue->authentication && data->cntlid != NVME_CNTLID_DYNAMIC)
        return BAD_DATA_FIELD(cntlid);
    if (!discovery && strcmp(data->host_nqn, SHARED_HOST_NQN) == 0)
        return connect_by_token(request, subsystem, data);
    return connect_host(request, subsystem, data);
}

int fabrics_connect(struct request *request)
{
    int status = connect_queue(request);
    if (status)
        refusals_note(request, (uint16_t)status);
    return status;
}

static int answer_connect(struct request *request)
{
    /* A queue that has connected before may be on a data core by now. */
    if (request->queue->controller || request->queue->authentication)
        return REFUSE(NVME_COMMAND_SEQUENCE_ERROR);
    return fabrics_connect(request);
}

static int get_property(struct request *request)
{
    const struct controller *controller = request->queue->controller;
    uint32_t offset = request->command.property.offset;
    if ((request->command.property.wide & 7) != (offset == NVME_PROPERTY_CAP))
        return REFUSE(NVME_INVALID_FIELD);
    switch (offset) {
    case NVME_PROPERTY_CAP:
        request->result = (MAX_QUEUE_ENTRIES - 1) | CAP_CONTIGUOUS_QUEUES |
                          (uint64_t)READY_TIMEOUT_HALF_SECONDS << 24 | CAP_NVM_COMMAND_SET;
        return NVME_SUCCESS;
    case NVME_PROPERTY_VS:
        request->result = NVME_VERSION;
        return NVME_SUCCESS;
    case NVME_PROPERTY_CC:
        request->result = controller->configuration;
        return NVME_SUCCESS;
    case NVME_PROPERTY_CSTS:
        request->result = controller->status;
        /* A reset is over only when the writes that it caught in a backend are. */
        if (!(controller->configuration & NVME_CC_ENABLE) && !list_empty(&controller->io_queues))
            request->result |= NVME_CSTS_READY;
        return NVME_SUCCESS;
    default:
        return REFUSE(NVME_INVALID_FIELD);
    }
}

static void shutdown_flushed(struct request *request)
{
    struct controller *controller = request->queue->controller;
    if (controller->status & NVME_CSTS_SHUTTING_DOWN) {
        controller->status &= ~NVME_CSTS_SHUTTING_DOWN;
        controller->status |= request->status ? NVME_CSTS_FATAL : NVME_CSTS_SHUT_DOWN;
    }
}

static int set_property(struct request *request)
{
    struct controller *controller = request->queue->controller;
    const struct nvme_command *command = &request->command;
    if (command->property.offset != NVME_PROPERTY_CC || (command->property.wide & 7))
        return REFUSE(NVME_INVALID_FIELD);
    uint32_t before = controller->configuration;
    uint32_t after = controller->configuration = (uint32_t)command->property.value;

    if (~before & after & NVME_CC_ENABLE)
        controller->status = after & CC_FIXED_FIELDS ? NVME_CSTS_FATAL : NVME_CSTS_READY;
    if (before & ~after & NVME_CC_ENABLE)
        controller_reset(controller);
    if ((before & NVME_CC_SHUTDOWN_MASK) || !(after & NVME_CC_SHUTDOWN_MASK))
        return NVME_SUCCESS;

    controller_cancel_io_queues(controller);
    controller->status = (controller->status & ~NVME_CSTS_SHUT_DOWN) | NVME_CSTS_SHUTTING_DOWN;
    io_command_flush_all(request);
    request->after_io = shutdown_flushed;
    return HANDLER_CONTINUES;
}

uint16_t fabrics_parse(struct request *request)
{
    const struct nvme_queue *queue = request->queue;
    uint8_t type = request->command.fabrics_type;
    if (type == NVME_FABRICS_CONNECT) {
        request->handler = answer_connect;
        request->data_bytes = sizeof(struct nvme_connect_data);
        return NVME_SUCCESS;
    }
    if (queue->authentication &&
        (type == NVME_FABRICS_AUTHENTICATION_SEND || type == NVME_FABRICS_AUTHENTICATION_RECEIVE))
        return authentication_parse(request);
    if (!queue->controller)
        return status_before_connect(queue);
    if (queue->qid || (type != NVME_FABRICS_PROPERTY_GET && type != NVME_FABRICS_PROPERTY_SET))
        return REFUSE(NVME_INVALID_OPCODE);
    request->handler = type == NVME_FABRICS_PROPERTY_GET ? get_property : set_property;
    return NVME_SUCCESS;
}
