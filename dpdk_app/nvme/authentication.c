#include "dpdk_app/nvme/authentication.h"

#include <stdlib.h>
#include <string.h>

#include "dpdk_app/nvme/auth/challenger.h"
#include "dpdk_app/nvme/auth/handshakes.h"
#include "dpdk_app/runtime/core.h"
#include "dpdk_app/runtime/log.h"
#include "dpdk_app/nvme/commands.h"
#include "dpdk_app/nvme/refusals.h"

struct authentication {
    struct nvme_command connect;
    struct nvme_connect_data data;
    struct challenger challenger;
    uint64_t tried_serial; /* of the key that the host's reply was checked with */

    /* A Send goes to the control core and back, while its queue stays where it is. */
    struct request *sending;
    struct message message;
    struct handshake_step step;
};

bool authentication_begin(const struct request *connect, uint16_t cntlid)
{
    struct authentication *self = connect->queue->authentication = calloc(1, sizeof(*self));
    if (!self)
        return false;
    self->connect = connect->command;
    memcpy(&self->data, connect->data, sizeof(self->data));
    self->data.cntlid = cntlid;
    self->challenger.exchange.host_nqn = self->data.host_nqn;
    self->challenger.exchange.subsystem_nqn = self->data.subsystem_nqn;
    return true;
}

bool authentication_proved(const struct nvme_queue *queue, const struct named_key *key)
{
    const struct authentication *self = queue->authentication;
    return self && self->challenger.state == CHALLENGE_PASSED && self->tried_serial == key->serial;
}

void authentication_end(struct nvme_queue *queue)
{
    if (queue->authentication)
        dhchap_end(&queue->authentication->challenger.exchange);
    free(queue->authentication);
    queue->authentication = NULL;
}

/* A queue that has connected may try again and again; any other gets one try. */
static int conclude(struct nvme_queue *queue)
{
    struct authentication *self = queue->authentication;
    struct challenger *challenger = &self->challenger;
    if (challenger->state != CHALLENGE_PASSED && challenger->state != CHALLENGE_FAILED)
        return NVME_SUCCESS;
    int status = NVME_SUCCESS;
    if (!queue->controller && challenger->state == CHALLENGE_PASSED)
        status = fabrics_connect(&(struct request){
            .queue = queue, .command = self->connect, .data = (uint8_t *)&self->data});
    challenger->state = queue->controller ? AWAITING_NEGOTIATE : CHALLENGE_FAILED;
    return status;
}

static void finish_send(struct message *message, struct core *core)
{
    (void)core;
    struct authentication *self = CONTAINER_OF(message, struct authentication, message);
    struct request *request = self->sending;
    self->sending = NULL;
    request->lane_queue->in_flight--;
    request_complete(request, request->queue->cancelled ? NVME_ABORTED_QUEUE_DELETED
                                                        : (uint16_t)conclude(request->queue));
}

static void hear(struct authentication *self, const struct request *request)
{
    const struct subsystem *subsystem = subsystem_by_nqn(self->data.subsystem_nqn);
    const struct allowed_host *host =
        subsystem ? subsystem_find_host(subsystem, self->data.host_nqn) : NULL;
    struct host_keys keys = host ? host->keys : (struct host_keys){0};
    struct challenger *challenger = &self->challenger;
    if (challenger->state == AWAITING_REPLY && keys.dhchap)
        self->tried_serial = keys.dhchap->serial;
    challenger->complaint = NULL;
    challenger_hear(challenger, request->data, request->data_bytes,
                    keys.dhchap ? &keys.dhchap->key : NULL,
                    keys.controller ? &keys.controller->key : NULL);
    if (!challenger->complaint)
        return;
    log_line("refused %s: host %s did not authenticate to %s: %s", request->queue->peer,
             self->data.host_nqn, self->data.subsystem_nqn, challenger->complaint);
    refusals_add(REFUSED_KEY, NVME_AUTHENTICATION_REQUIRED, request->queue, self->data.host_nqn,
                 self->data.subsystem_nqn);
}

static void run_step(struct handshake_step *step)
{
    struct authentication *self = CONTAINER_OF(step, struct authentication, step);
    if (!self->sending->queue->cancelled)
        hear(self, self->sending);
    self->message.deliver = finish_send;
    core_post(cores[self->sending->lane_queue->dispatcher->core_index], &self->message);
}

static void join_line(struct message *message, struct core *core)
{
    (void)core;
    struct authentication *self = CONTAINER_OF(message, struct authentication, message);
    self->step.run = run_step;
    handshakes_enqueue(&self->step, self->sending->queue->peer, self->data.host_nqn);
}

static int take_message(struct request *request)
{
    struct authentication *self = request->queue->authentication;
    if (self->sending || self->challenger.state == OWING_FAILURE ||
        self->challenger.state == CHALLENGE_FAILED)
        return REFUSE(NVME_COMMAND_SEQUENCE_ERROR);
    self->sending = request;
    request->state = REQUEST_NEEDS_HANDSHAKE;
    request->lane_queue->in_flight++;
    self->message.deliver = join_line;
    core_post(CONTROL_CORE, &self->message);
    return HANDLER_WAITS;
}

static int give_message(struct request *request)
{
    struct authentication *self = request->queue->authentication;
    if (self->sending || !challenger_speak(&self->challenger, request->data, request->data_bytes))
        return REFUSE(NVME_COMMAND_SEQUENCE_ERROR);
    return conclude(request->queue);
}

uint16_t authentication_parse(struct request *request)
{
    const struct nvme_command *command = &request->command;
    if ((command->cdw10 & ~UINT32_C(0xff)) != DHCHAP_CDW10 || !command->cdw11 ||
        command->cdw11 > MAX_CAPSULE_DATA_BYTES)
        return REFUSE(NVME_INVALID_FIELD);
    request->data_bytes = command->cdw11;
    request->handler =
        command->fabrics_type == NVME_FABRICS_AUTHENTICATION_SEND ? take_message : give_message;
    return NVME_SUCCESS;
}
