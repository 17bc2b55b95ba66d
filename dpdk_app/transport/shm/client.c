/* Making a local client, and freeing it. */
#include "dpdk_app/transport/shm/client.h"

#include <errno.h>
#include <string.h>

#include "common/memory.h"

static bool never_hangs_up(const struct io_queue *queue)
{
    (void)queue;
    return false;
}

static bool take_controller(struct local_client *client, const struct local_session *session,
                            struct failure *why)
{
    static const struct transport_ops admin_ops = {.hung_up = never_hangs_up};
    client->admin.io = (struct io_queue){.ops = &admin_ops, .home = CONTROL_CORE};
    memcpy(client->admin.peer, session->peer, sizeof(session->peer));
    /* Connect refuses an empty host NQN, so no TCP queue can join this controller. */
    struct controller *controller = client->admin.controller = controller_create(
        session->subsystem, session->tenant, &client->admin, &(struct nvme_connect_data){0});
    client->queue.qid = 1;
    if (!controller || !controller_add_queue(controller, &client->queue))
        return FAIL(why, -ENOMEM, "no memory for a controller");
    client->queue.controller = controller;
    client->queue.io.region = &session->region;
    return true;
}

void local_client_release(struct io_queue *queue)
{
    struct local_client *client = client_of(queue);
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
    client->header = grant->session.region.header;
    io_queue_init(&client->queue.io, &ring_ops,
                  (struct request_pool){client->requests, *client->range_lists, NVME_PAGE_BYTES,
                                        ARRAY_LENGTH(client->requests)});
    const struct grant_terms *terms = &grant->terms;
    if ((path == LOCAL_MEDIATED && !mediator_open(&client->mediator, terms->tenant,
                                                  terms->namespace, grant->socket_fd, why)) ||
        !take_controller(client, &grant->session, why)) {
        local_client_release(&client->queue.io);
        return false;
    }
    local_session_occupy(&grant->session, client->admin.controller, path);
    io_queue_go_home(&client->queue.io);
    return true;
}
