/* Making a local client, and freeing it. */
#include "dpdk_app/transport/shm/client.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "common/memory.h"

static bool hung_up(const struct nvme_queue *queue)
{
    struct pollfd probe = {.fd = CONTAINER_OF(queue, struct local_client, queue)->grant->socket_fd};
    return poll(&probe, 1, 0) > 0;
}

static bool never_hangs_up(const struct nvme_queue *queue)
{
    (void)queue;
    return false;
}

static bool take_controller(struct local_client *client, const struct grant *grant,
                            struct failure *why)
{
    client->admin = (struct nvme_queue){.core = CONTROL_CORE, .hung_up = never_hangs_up};
    memcpy(client->admin.peer, grant->peer, sizeof(grant->peer));
    /* Connect refuses an empty host NQN, so no TCP queue can join this controller. */
    struct controller *controller = client->admin.controller =
        controller_create(grant->terms.subsystem, grant->terms.tenant, &client->admin,
                          &(struct nvme_connect_data){0});
    client->queue = (struct nvme_queue){.qid = 1, .hung_up = hung_up};
    if (!controller || !controller_add_queue(controller, &client->queue))
        return FAIL(why, -ENOMEM, "no memory for a controller");
    client->queue.controller = controller;
    return true;
}

void local_client_free(struct message *message, struct core *core)
{
    (void)core;
    struct local_client *client = CONTAINER_OF(message, struct local_client, message);
    queue_closed(&client->queue);
    queue_release(&client->admin);
    mediator_close(&client->mediator);
    memory_release(client, sizeof(*client));
}

bool local_client_start(struct grant *grant, enum local_path path, struct failure *why)
{
    struct local_client *client = memory_reserve(sizeof(*client));
    if (!client)
        return FAIL(why, -ENOMEM, "no memory for a local client");
    client->grant = grant;
    client->header = grant->header;
    const struct grant_terms *terms = &grant->terms;
    if ((path == LOCAL_MEDIATED && !mediator_open(&client->mediator, terms->tenant,
                                                  terms->namespace, grant->socket_fd, why)) ||
        !take_controller(client, grant, why)) {
        local_client_free(&client->message, CONTROL_CORE);
        return false;
    }
    grant_occupy(grant, client->admin.controller, path);
    client->message.deliver = local_client_arrive;
    core_post(client->queue.core, &client->message);
    return true;
}
