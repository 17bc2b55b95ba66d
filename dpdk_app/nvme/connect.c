/* Connect: lets a queue in, or says why not. */
#include <string.h>

#include "dpdk_app/nvme/access.h"
#include "dpdk_app/nvme/authentication.h"
#include "dpdk_app/nvme/commands.h"
#include "dpdk_app/nvme/local_session.h"
#include "dpdk_app/nvme/readiness.h"
#include "dpdk_app/runtime/log.h"

enum { PARAMETER_IN_DATA = 1 << 16 };

static const struct nvme_connect_data *data_of(const struct request *request)
{
    return (const struct nvme_connect_data *)request_data(request);
}

static int refuse(const struct request *request, enum refusal_cause cause, int status)
{
    refusals_add(cause, (uint16_t)status, nvme_queue_of(request), data_of(request)->host_nqn,
                 data_of(request)->subsystem_nqn);
    return status;
}

static int refuse_host(const struct request *request, enum refusal_cause cause)
{
    log_line("refused %s: host %s at %s: %s", nvme_queue_of(request)->peer,
             data_of(request)->host_nqn, data_of(request)->subsystem_nqn,
             refusal_texts[cause].reason);
    /* Linux deletes a controller that is told not to retry. */
    return refuse(request, cause,
                  access_is_changing ? NVME_CONNECT_INVALID_HOST
                                     : REFUSE(NVME_CONNECT_INVALID_HOST));
}

static int refuse_for_now(const struct request *request)
{
    return refuse(request, nvme_queue_of(request)->over_quota ? REFUSED_OVER_QUOTA : REFUSED_BUSY,
                  NVME_CONNECT_CONTROLLER_BUSY);
}

static int bad_parameter(struct request *request, enum refusal_cause cause, size_t where)
{
    request->result = where;
    return refuse(request, cause, REFUSE(NVME_CONNECT_INVALID_PARAMETERS));
}

#define BAD_COMMAND_FIELD(cause, field) \
    bad_parameter(request, cause, offsetof(struct nvme_command, connect.field))
#define BAD_DATA_FIELD(cause, field) \
    bad_parameter(request, cause, PARAMETER_IN_DATA | offsetof(struct nvme_connect_data, field))

static void shape_queue(struct request *request)
{
    struct nvme_queue *queue = nvme_queue_of(request);
    const struct nvme_command *command = &request->command;
    queue->qid = command->connect.qid;
    queue->entries = command->connect.last_entry + 1;
    queue->flow_control = !(command->connect.attributes & NVME_CONNECT_NO_FLOW_CONTROL);
}

static void accept_connect(struct request *request, struct controller *controller)
{
    shape_queue(request);
    nvme_queue_of(request)->controller = controller;
    controller->heard_ns = CONTROL_CORE->now_ns;
    request->result = controller->cntlid;
}

static int connect_admin_queue(struct request *request, struct subsystem *subsystem,
                               struct tenant *tenant, const struct nvme_connect_data *data)
{
    struct controller *controller =
        controller_create(subsystem, tenant, nvme_queue_of(request), data);
    if (!controller)
        return refuse_for_now(request);
    controller->keep_alive_ms = request->command.connect.keep_alive_ms;
    accept_connect(request, controller);
    controller_doubt_predecessors(controller);
    return NVME_SUCCESS;
}

static struct controller *find_controller(const struct subsystem *subsystem, uint16_t cntlid)
{
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        if (controller->cntlid == cntlid && !controller->admin->io.cancelled)
            return controller;
    }
    return NULL;
}

/* A host may connect a queue again before its core has noticed that the old one hung up. */
static bool qid_in_use(struct controller *controller, uint16_t qid)
{
    LIST_EACH (queue, &controller->io_queues, struct nvme_queue, link) {
        if (queue->qid != qid || queue->io.cancelled)
            continue;
        if (!queue->io.ops->hung_up(&queue->io))
            return true;
        io_queue_cancel(&queue->io);
    }
    return false;
}

static int connect_io_queue(struct request *request, const struct subsystem *subsystem,
                            const struct tenant *tenant, const struct nvme_connect_data *data)
{
    uint16_t qid = request->command.connect.qid;
    struct controller *controller = find_controller(subsystem, data->cntlid);
    if (!controller || strcmp(controller->host_nqn, data->host_nqn) != 0 ||
        (controller->tenant != tenant && !controller->session))
        return BAD_DATA_FIELD(REFUSED_UNKNOWN_CONTROLLER, cntlid) &
               NVME_STATUS_MASK; /* it may just have timed out */
    if (memcmp(controller->host_id, data->host_id, sizeof(data->host_id)) != 0)
        return BAD_DATA_FIELD(REFUSED_UNKNOWN_CONTROLLER, host_id);
    if (qid > controller->features.io_queue_count)
        return BAD_COMMAND_FIELD(REFUSED_QUEUE_COUNT, qid);
    if (controller->status != NVME_CSTS_READY || qid_in_use(controller, qid))
        return refuse(request, REFUSED_OUT_OF_ORDER, NVME_COMMAND_SEQUENCE_ERROR);
    if (!controller_add_queue(controller, nvme_queue_of(request)))
        return refuse_for_now(request);
    accept_connect(request, controller);
    return NVME_SUCCESS;
}

/* The agent has said who this is, so the host NQN names only the path. */
static int connect_by_token(struct request *request, struct subsystem *subsystem,
                            const struct nvme_connect_data *data)
{
    if (request->command.connect.qid)
        return connect_io_queue(request, subsystem, NULL, data);
    struct local_session *session = local_session_by_token(subsystem, data->host_id);
    if (!session)
        return refuse_host(request, REFUSED_TOKEN);
    if (!access_listener_serves(nvme_queue_of(request)->listener, session->tenant))
        return refuse_host(request, REFUSED_WRONG_LISTENER);
    int status = connect_admin_queue(request, subsystem, session->tenant, data);
    if (!status)
        local_session_occupy(session, controller_of(request), LOCAL_SHARED);
    return status;
}

/* Nothing is said of the host's controllers until it has shown who it is. */
static int ask_for_proof(struct request *request, struct subsystem *subsystem,
                         const struct nvme_connect_data *data)
{
    if (nvme_queue_of(request)->authentication) /* the key that it proved has just been replaced */
        return refuse(request, REFUSED_KEY, NVME_AUTHENTICATION_REQUIRED);
    uint16_t cntlid = request->command.connect.qid ? data->cntlid : controller_next_id(subsystem);
    if (!cntlid || !authentication_begin(request, cntlid))
        return refuse_for_now(request);
    shape_queue(request);
    request->result = NVME_CONNECT_AUTHENTICATE | cntlid;
    return NVME_SUCCESS;
}

static bool channel_suits(const struct nvme_queue *queue, const struct subsystem *subsystem,
                          const char *host_nqn)
{
    if (!queue->tls)
        return !access_needs_tls(subsystem, queue->listener);
    const struct psk_parties *parties = &queue->tls->parties;
    return strcmp(parties->host_nqn, host_nqn) == 0 &&
           strcmp(parties->subsystem_nqn, subsystem->nqn) == 0;
}

/* Anyone may ask. The log then has only what the proof that it has given would let it attach. */
static int connect_to_discovery(struct request *request, const struct nvme_connect_data *data)
{
    const struct nvme_queue *queue = nvme_queue_of(request);
    if (!channel_suits(queue, discovery_subsystem, data->host_nqn))
        return refuse_host(request, REFUSED_CHANNEL);
    if (request->command.connect.qid)
        return connect_io_queue(request, discovery_subsystem, NULL, data);
    if (!authentication_proof(queue) &&
        access_key_choices(NVME_DISCOVERY_NQN, data->host_nqn, KEY_DHCHAP,
                           (struct host_keys[MAX_KEY_CHOICES]){0}))
        return ask_for_proof(request, discovery_subsystem, data);
    return connect_admin_queue(request, discovery_subsystem, NULL, data);
}

static int connect_host(struct request *request, struct subsystem *subsystem,
                        const struct nvme_connect_data *data)
{
    const struct nvme_queue *queue = nvme_queue_of(request);
    struct listings listings;
    members_find(data->host_nqn, &listings);
    struct access_terms terms = access_terms(subsystem, &listings, queue);
    if (terms.tenant && !access_listener_serves(queue->listener, terms.tenant))
        return refuse_host(request, REFUSED_WRONG_LISTENER);
    /* A key that has gone since the handshake must not do for a listener that wants TLS. */
    if (terms.tenant &&
        (!channel_suits(queue, subsystem, data->host_nqn) || (queue->tls && !terms.keys.psk)))
        return refuse_host(request, REFUSED_CHANNEL);
    enum refusal_cause cause = access_judge(&terms, queue, false);
    if (cause && cause != REFUSED_KEY)
        return refuse_host(request, cause);
    struct failure why;
    enum refusal_cause unready = readiness_check(subsystem, &why);
    if (unready) {
        log_line("refused %s: %s", queue->peer, why.text);
        return refuse(request, unready, NVME_CONNECT_CONTROLLER_BUSY);
    }
    if (cause)
        return ask_for_proof(request, subsystem, data);
    return request->command.connect.qid
               ? connect_io_queue(request, subsystem, terms.tenant, data)
               : connect_admin_queue(request, subsystem, terms.tenant, data);
}

int connect_queue(struct request *request)
{
    const struct nvme_command *command = &request->command;
    const struct nvme_connect_data *data = data_of(request);
    const struct nvme_queue *queue = nvme_queue_of(request);
    if (command->connect.format != 0)
        return refuse(request, REFUSED_OTHERWISE, REFUSE(NVME_CONNECT_INCOMPATIBLE_FORMAT));
    if (command->connect.last_entry == 0 || command->connect.last_entry >= MAX_QUEUE_ENTRIES)
        return BAD_COMMAND_FIELD(REFUSED_QUEUE_SIZE, last_entry);
    if (!nqn_valid(data->host_nqn))
        return BAD_DATA_FIELD(REFUSED_INVALID_NQN, host_nqn);
    if (!nqn_valid(data->subsystem_nqn))
        return BAD_DATA_FIELD(REFUSED_INVALID_NQN, subsystem_nqn);
    struct subsystem *subsystem = subsystem_by_nqn(data->subsystem_nqn);
    bool discovery = subsystem == discovery_subsystem;
    if (!subsystem || !(discovery || subsystem_listener(subsystem, queue->listener->index))) {
        log_line("refused %s: no subsystem %s on that listener", queue->peer, data->subsystem_nqn);
        /* It may yet be created. */
        return BAD_DATA_FIELD(subsystem ? REFUSED_WRONG_LISTENER : REFUSED_UNKNOWN_SUBSYSTEM,
                              subsystem_nqn) &
               NVME_STATUS_MASK;
    }
    if (!command->connect.qid && !queue->authentication && data->cntlid != NVME_CNTLID_DYNAMIC)
        return BAD_DATA_FIELD(REFUSED_UNKNOWN_CONTROLLER, cntlid);
    if (discovery)
        return connect_to_discovery(request, data);
    if (strcmp(data->host_nqn, SHARED_HOST_NQN) == 0)
        return connect_by_token(request, subsystem, data);
    return connect_host(request, subsystem, data);
}

uint16_t parse_connect(struct request *request)
{
    request->data_bytes = sizeof(struct nvme_connect_data);
    return NVME_SUCCESS;
}

int connect_execute(struct request *request)
{
    /* A queue that has connected before may be on a data core by now. */
    if (controller_of(request) || nvme_queue_of(request)->authentication)
        return REFUSE(NVME_COMMAND_SEQUENCE_ERROR);
    return connect_queue(request);
}
