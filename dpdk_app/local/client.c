/* Admitting a local client, and freeing it. */
#include "dpdk_app/local/client.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dpdk_app/core/memory.h"

static struct list clients = {&clients, &clients};

static bool hung_up(const struct nvme_queue *queue)
{
    struct pollfd probe = {.fd = CONTAINER_OF(queue, struct local_client, queue)->socket_fd};
    return poll(&probe, 1, 0) > 0;
}

static bool never_hangs_up(const struct nvme_queue *queue)
{
    (void)queue;
    return false;
}

static bool check_room(const struct local_grant *grant, uint64_t region_bytes, struct failure *why)
{
    unsigned count = 0, own_count = 0;
    uint64_t used_bytes = 0;
    LIST_EACH (client, &clients, struct local_client, control_link) {
        count++;
        /* One that has died but is not yet freed must not keep its successor out. */
        if (client->admin.controller->tenant == grant->tenant && !hung_up(&client->queue)) {
            own_count++;
            used_bytes += client->region_bytes;
        }
    }
    if (count == MAX_LOCAL_CLIENTS || own_count == MAX_TENANT_LOCAL_CLIENTS)
        return FAIL(why, -ENOSPC, "a tenant has at most %d local sessions, and a target %d",
                    MAX_TENANT_LOCAL_CLIENTS, MAX_LOCAL_CLIENTS);
    if (used_bytes + region_bytes > grant->tenant_limit_bytes)
        return FAIL(why, -EDQUOT,
                    "tenant \"%s\" has %" PRIu64 " MiB of regions, and %" PRIu64
                    " more would pass its local_memory",
                    grant->tenant->name, used_bytes / MIB, region_bytes / MIB);
    return true;
}

static bool take_region(struct local_client *client, const struct local_grant *grant,
                        struct failure *why)
{
    /* A region that could shrink would turn our next touch of it into SIGBUS. */
    int fd = grant->descriptors[GRANT_REGION], seals = fcntl(fd, F_GET_SEALS);
    struct stat facts;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &facts) != 0 ||
        facts.st_size < REGION_DATA_OFFSET)
        return FAIL(why, -EINVAL, "a region is a memfd of 64 KiB or more that cannot shrink");
    if (!check_room(grant, facts.st_size, why))
        return false;
    void *region = mmap(NULL, facts.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (region == MAP_FAILED)
        return FAIL(why, -errno, "cannot map the region: %s", strerror(errno));
    (void)madvise(region, facts.st_size, MADV_DONTDUMP);
    client->header = region;
    client->region = region;
    client->region_bytes = facts.st_size;
    client->doorbell_fd = fcntl(grant->descriptors[GRANT_DOORBELL], F_DUPFD_CLOEXEC, 0);
    client->socket_fd = fcntl(grant->descriptors[GRANT_SOCKET], F_DUPFD_CLOEXEC, 0);
    return (client->doorbell_fd >= 0 && client->socket_fd >= 0) ||
           FAIL(why, -EMFILE, "the target has too many open files");
}

static bool take_controller(struct local_client *client, const struct local_grant *grant,
                            struct failure *why)
{
    client->admin = (struct nvme_queue){.core = CONTROL_CORE, .hung_up = never_hangs_up};
    (void)snprintf(client->admin.peer, sizeof(client->admin.peer), "%s", grant->peer);
    /* Connect refuses an empty host NQN, so no TCP queue can join this controller. */
    struct controller *controller = client->admin.controller = controller_create(
        grant->subsystem, grant->tenant, &client->admin, &(struct nvme_connect_data){0});
    client->queue = (struct nvme_queue){.qid = 1, .hung_up = hung_up};
    if (!controller || !controller_add_queue(controller, &client->queue))
        return FAIL(why, -ENOMEM, "no memory for a controller");
    controller->path = "direct";
    client->queue.controller = controller;
    return true;
}

void local_client_free(struct message *message, struct core *core)
{
    (void)core;
    struct local_client *client = CONTAINER_OF(message, struct local_client, message);
    queue_closed(&client->queue);
    queue_release(&client->admin);
    list_remove(&client->control_link);
    memory_release(client->region, client->region_bytes);
    if (client->doorbell_fd >= 0)
        close(client->doorbell_fd);
    /* The client may take this to mean that nothing touches its buffers any more. */
    if (client->socket_fd >= 0)
        close(client->socket_fd);
    memory_release(client, sizeof(*client));
}

bool local_client_attach(const struct local_grant *grant, struct failure *why)
{
    struct local_client *client = memory_reserve(sizeof(*client));
    if (!client)
        return FAIL(why, -ENOMEM, "no memory for a local client");
    client->doorbell_fd = client->socket_fd = -1;
    if (!take_region(client, grant, why) || !take_controller(client, grant, why)) {
        local_client_free(&client->message, CONTROL_CORE);
        return false;
    }
    list_append(&clients, &client->control_link);
    client->message.deliver = local_client_arrive;
    core_post(client->queue.core, &client->message);
    return true;
}

unsigned local_clients_cancel(const struct tenant *tenant)
{
    unsigned count = 0;
    LIST_EACH (client, &clients, struct local_client, control_link) {
        if (!tenant || client->admin.controller->tenant == tenant) {
            queue_cancel(&client->queue);
            count++;
        }
    }
    return count;
}
