#include "dpdk_app/nvme/authentication.h"

#include <stdlib.h>
#include <string.h>

#include "dpdk_app/nvme/access.h"
#include "dpdk_app/nvme/auth/challenger.h"
#include "dpdk_app/nvme/auth/handshakes.h"
#include "dpdk_app/nvme/commands.h"
#include "dpdk_app/runtime/core.h"
#include "dpdk_app/runtime/log.h"

struct authentication {
    struct nvme_command connect;
    struct nvme_connect_data data;
    struct challenger challenger;
    uint64_t shown,
        proof; /* fingerprints: of the key in its latest reply, and of the one it passed with */
    bool has_spoken;

    /* A Send goes to the control core and back, while its queue stays where it is. */
    struct request *sending;
    struct message message;
    struct handshake_step step;
};

bool authentication_begin(const struct request *connect, uint16_t cntlid)
{
    struct authentication *self = nvme_queue_of(connect)->authentication = calloc(1, sizeof(*self));
    if (!self)
        return false;
    self->connect = connect->command;
    memcpy(&self->data, request_data(connect), sizeof(self->data));
    self->data.cntlid = cntlid;
    self->challenger.exchange.host_nqn = self->data.host_nqn;
    self->challenger.exchange.subsystem_nqn = self->data.subsystem_nqn;
    return true;
}

uint64_t authentication_proof(const struct nvme_queue *queue)
{
    return queue->authentication ? queue->authentication->proof : 0;
}

void authentication_end(struct nvme_queue *queue)
{
    struct authentication *self = queue->authentication;
    if (!self)
        return;
    /* A host that has no key hangs up, and its own error does not say why. */
    if (!self->has_spoken)
        refusals_add(REFUSED_NO_KEY, NVME_AUTHENTICATION_REQUIRED, queue, self->data.host_nqn,
                     self->data.subsystem_nqn);
    dhchap_end(&self->challenger.exchange);
    free(self);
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
    if (!queue->controller && challenger->state == CHALLENGE_PASSED) {
        self->proof = self->shown;
        status = connect_queue(
            &(struct request){.queue = &queue->io,
                              .command = self->connect,
                              .data = io_data_whole(&self->data, sizeof(self->data))});
    }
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
    request_complete(request, request->queue->cancelled
                                  ? NVME_ABORTED_QUEUE_DELETED
                                  : (uint16_t)conclude(nvme_queue_of(request)));
}

static void hear(struct authentication *self, const struct request *request)
{
    struct host_keys choices[MAX_KEY_CHOICES];
    struct key_pair pairs[MAX_KEY_CHOICES];
    unsigned count =
        access_key_choices(self->data.subsystem_nqn, self->data.host_nqn, KEY_DHCHAP, choices);
    for (unsigned i = 0; i < count; i++)
        pairs[i] = (struct key_pair){&choices[i].dhchap->key,
                                     choices[i].controller ? &choices[i].controller->key : NULL};
    struct challenger *challenger = &self->challenger;
    challenger->complaint = NULL;
    self->has_spoken = true;
    challenger_hear(challenger, request_data(request), request->data_bytes, pairs, count);
    if (challenger->state == OWING_SUCCESS)
        self->shown = choices[challenger->shown_pair].dhchap->fingerprint;

    if (!challenger->complaint)
        return;
    log_line("refused %s: host %s did not authenticate to %s: %s", nvme_queue_of(request)->peer,
             self->data.host_nqn, self->data.subsystem_nqn, challenger->complaint);
    refusals_add(REFUSED_KEY, NVME_AUTHENTICATION_REQUIRED, nvme_queue_of(request),
                 self->data.host_nqn, self->data.subsystem_nqn);
}

static void run_step(struct handshake_step *step)
{
    struct authentication *self = CONTAINER_OF(step, struct authentication, step);
    if (!self->sending->queue->cancelled)
        hear(self, self->sending);
    self->message.deliver = finish_send;
    core_post(self->sending->queue->core, &self->message);
}

static void join_line(struct message *message, struct core *core)
{
    (void)core;
    struct authentication *self = CONTAINER_OF(message, struct authentication, message);
    self->step.run = run_step;
    handshakes_enqueue(&self->step, nvme_queue_of(self->sending)->peer, self->data.host_nqn);
}

int authentication_send(struct request *request)
{
    struct authentication *self = nvme_queue_of(request)->authentication;
    if (self->sending || self->challenger.state == OWING_FAILURE ||
        self->challenger.state == CHALLENGE_FAILED)
        return REFUSE(NVME_COMMAND_SEQUENCE_ERROR);
    self->sending = request;
    request_set_state(request, REQUEST_NEEDS_HANDSHAKE);
    request->lane_queue->in_flight++;
    self->message.deliver = join_line;
    core_post(CONTROL_CORE, &self->message);
    return EXECUTION_WAITS;
}

int authentication_receive(struct request *request)
{
    struct authentication *self = nvme_queue_of(request)->authentication;
    if (self->sending ||
        !challenger_speak(&self->challenger, request_data(request), request->data_bytes))
        return REFUSE(NVME_COMMAND_SEQUENCE_ERROR);
    return conclude(nvme_queue_of(request));
}

uint16_t parse_authentication(struct request *request)
{
    const struct nvme_queue *queue = nvme_queue_of(request);
    if (!queue->authentication)
        return queue->controller ? REFUSE(NVME_INVALID_OPCODE) : status_before_connect(queue);
    const struct nvme_command *command = &request->command;
    if ((command->cdw10 & ~UINT32_C(0xff)) != DHCHAP_CDW10 || !command->cdw11 ||
        command->cdw11 > MAX_CAPSULE_DATA_BYTES)
        return REFUSE(NVME_INVALID_FIELD);
    request->data_bytes = command->cdw11;
    return NVME_SUCCESS;
}
