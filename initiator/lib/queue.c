/* Opening a queue, and what it sends. */
#include "initiator/lib/queue.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "initiator/lib/region.h"

static bool dial(struct queue *queue, const struct address *address)
{
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int error = getaddrinfo(address->place.host, address->place.service, &hints, &found);
    if (error)
        return FAIL(queue->why, -EHOSTUNREACH, "cannot find host %s: %s", address->place.host,
                    gai_strerror(error));
    for (const struct addrinfo *next = found; next && queue->fd < 0; next = next->ai_next)
        queue->fd = transport_connect(next, queue->timeout_ms);
    freeaddrinfo(found);
    if (queue->fd < 0)
        return FAIL(queue->why, queue->fd, "cannot connect to %s port %s: %s", address->place.host,
                    address->place.service, strerror(-queue->fd));
    return true;
}

static ssize_t receive_on_socket(void *queue, const struct iovec plan[2])
{
    return transport_receive(((struct queue *)queue)->fd, plan);
}

static ssize_t send_on_socket(void *queue, const struct iovec *pieces, unsigned count)
{
    return transport_send(((struct queue *)queue)->fd, pieces, count);
}

/* False once the deadline has passed. */
static bool await_socket(const struct queue *queue, bool output, uint64_t deadline_ns)
{
    uint64_t now_ns = monotonic_ns();
    if (now_ns >= deadline_ns)
        return FAIL(queue->why, -ETIMEDOUT, "the target did not answer within %u ms",
                    queue->timeout_ms);
    if (!queue_has_input(queue))
        transport_wait(&(struct pollfd){queue->fd, POLLIN | (output ? POLLOUT : 0), 0}, 1,
                       deadline_ns - now_ns);
    return true;
}

static bool secure(struct queue *queue, const struct queue_settings *settings)
{
    if (!settings->keys || !settings->keys->psk.kind)
        return true;
    struct psk_parties parties;
    (void)snprintf(parties.host_nqn, sizeof(parties.host_nqn), "%s", settings->address->host_nqn);
    (void)snprintf(parties.subsystem_nqn, sizeof(parties.subsystem_nqn), "%s",
                   settings->subsystem_nqn);
    queue->tls = tls_client((struct tls_carrier){receive_on_socket, send_on_socket, queue},
                            &settings->keys->psk, &parties);
    if (!queue->tls)
        return FAIL(queue->why, -ENOMEM, "OpenSSL could not set up TLS");
    uint64_t deadline_ns = monotonic_ns() + queue->timeout_ms * NS_PER_MS;
    struct failure cause;
    enum tls_progress progress;
    while ((progress = tls_handshake(queue->tls, &cause)) < TLS_ESTABLISHED) {
        if (!await_socket(queue, progress == TLS_NEEDS_ROOM, deadline_ns))
            return false;
    }
    return progress == TLS_ESTABLISHED || FAIL(queue->why, cause.code,
                                               "the TLS handshake failed (%.80s); check that %s "
                                               "has the key in psk_file for host %s",
                                               cause.text, parties.subsystem_nqn, parties.host_nqn);
}

static bool is_initialized(const struct queue *queue)
{
    return queue->max_h2c_bytes != 0;
}

static bool has_finished(const struct queue *queue)
{
    return !list_empty(&queue->finished);
}

static bool run_until(struct queue *queue, bool (*done)(const struct queue *))
{
    uint64_t deadline_ns = monotonic_ns() + queue->timeout_ms * NS_PER_MS;
    while (queue_send(queue, MAX_SLICE_BYTES) && queue_receive(queue, MAX_SLICE_BYTES)) {
        if (done(queue))
            return true;
        if (!await_socket(queue, queue_has_output(queue), deadline_ns))
            return false;
    }
    return false;
}

struct queue *queue_create(const struct queue_settings *settings, unsigned depth)
{
    size_t own_bytes = sizeof(struct queue) + depth * sizeof(struct command);
    struct queue *queue = calloc(1, own_bytes + FREIGHT_MAX_BYTES);
    if (!queue) {
        failure_set(settings->why, -ENOMEM, "no memory for a queue");
        return NULL;
    }
    queue->fd = -1;
    queue->workspace = settings->workspace;
    queue->why = settings->why;
    queue->timeout_ms = settings->timeout_ms;
    queue->format.digests = settings->digests;
    queue->remainder.bytes = (uint8_t *)queue + own_bytes;
    queue->free_windows = UINT32_MAX;
    list_init(&queue->idle);
    list_init(&queue->unsent);
    list_init(&queue->sending_data);
    list_init(&queue->finished);
    for (unsigned i = 0; i < depth; i++)
        list_append(&queue->idle, &queue->commands[i].link);
    return queue;
}

struct queue *queue_open(const struct queue_settings *settings, unsigned depth)
{
    struct queue *queue = queue_create(settings, depth);
    if (queue && dial(queue, settings->address) && secure(queue, settings)) {
        struct pdu_initialize request = {.common.type = PDU_IC_REQUEST,
                                         .digests = settings->digests};
        freight_load(&queue->workspace->freight, queue->format, &request, NULL, 0);
        if (run_until(queue, is_initialized))
            return queue;
    }
    queue_close(queue);
    return NULL;
}

void queue_close(struct queue *queue)
{
    if (!queue)
        return;
    if (queue->fd >= 0)
        transport_close(queue->fd);
    tls_destroy(queue->tls);
    free(queue);
}

struct command *queue_take_command(struct queue *queue)
{
    struct command *command = LIST_FRONT(&queue->idle, struct command, link);
    if (command) {
        list_remove(&command->link);
        *command = (struct command){0};
        queue->outstanding++;
    }
    return command;
}

void queue_free_command(struct queue *queue, struct command *command)
{
    list_prepend(&queue->idle, &command->link);
    queue->outstanding--;
}

void queue_start_command(struct queue *queue, struct command *command, int cid)
{
    struct nvme_command *entry = &command->entry;
    bool in_capsule =
        nvme_data_direction(&command->entry) == NVME_DATA_TO_CONTROLLER && command->data_bytes &&
        (entry->opcode == NVME_FABRICS || command->data_bytes <= queue->capsule_data_bytes);
    entry->flags |= NVME_FLAGS_SGL;
    entry->sgl = (struct nvme_sgl){.length = command->data_bytes,
                                   .type = in_capsule ? NVME_SGL_IN_CAPSULE : NVME_SGL_TRANSPORT};
    entry->cid = cid == CID_UNWINDOWED ? FIRST_UNWINDOWED_CID + (command - queue->commands) : cid;
    queue->by_cid[entry->cid] = command;
    command->state = COMMAND_UNSENT;
    list_append(&queue->unsent, &command->link);
}

static uint8_t shared_sgl_type(const struct region *region, const struct command *command)
{
    bool asks = region->without & LANEWAY_UNASKED_WRITES && command->entry.opcode == NVME_IO_WRITE;
    return asks ? SHARED_R2T_SGL_TYPE : SHARED_SGL_TYPE;
}

/* Returns the bytes that it copied or will send. */
static size_t load_capsule(struct queue *queue, struct command *command)
{
    struct nvme_sgl *sgl = &command->entry.sgl;
    if (queue->region) {
        if (!staging_place(queue, command))
            return 0;
        sgl->type = shared_sgl_type(queue->region, command);
    }
    struct pdu_command pdu = {.common.type = PDU_COMMAND, .command = command->entry};
    uint32_t capsule_bytes = sgl->type == NVME_SGL_IN_CAPSULE ? command->data_bytes : 0;
    if (capsule_bytes || sgl->type == SHARED_SGL_TYPE)
        command->requested_bytes = command->moved_bytes = command->data_bytes;
    freight_load(&queue->workspace->freight, queue->format, &pdu, command->data, capsule_bytes);
    command->state = COMMAND_SENT;
    list_remove(&command->link);
    return command->staged && command->entry.opcode == NVME_IO_WRITE ? command->data_bytes
                                                                     : capsule_bytes;
}

static size_t load_data(struct queue *queue, struct command *command, size_t room_bytes)
{
    uint32_t owed_bytes = command->requested_bytes - command->moved_bytes;
    /* SPDK checks a data digest in the background, and meanwhile refuses the command's next PDU. */
    if (!queue->extension && (queue->format.digests & PDU_DATA_DIGEST))
        room_bytes = MAX_SLICE_BYTES;
    uint32_t bytes = MIN(MIN(owed_bytes, queue->max_h2c_bytes), roundup(room_bytes, 4 * KIB));
    if (queue->region) /* the PDU only says that the data is there */
        bytes = owed_bytes;
    struct pdu_transfer pdu = {.common.type = PDU_H2C_DATA,
                               .common.flags = bytes == owed_bytes ? PDU_LAST : 0,
                               .cid = command->entry.cid,
                               .transfer_tag = command->transfer_tag,
                               .offset = command->moved_bytes,
                               .length = bytes};
    uint32_t payload_bytes = queue->region ? 0 : bytes;
    freight_load(&queue->workspace->freight, queue->format, &pdu,
                 command->data + command->moved_bytes, payload_bytes);
    command->moved_bytes += bytes;
    if (bytes == owed_bytes)
        list_remove(&command->link);
    return payload_bytes;
}

static ssize_t send_pieces(void *queue, const struct iovec *pieces, unsigned count)
{
    struct tls *tls = ((struct queue *)queue)->tls;
    return tls ? tls_send(tls, pieces, count) : send_on_socket(queue, pieces, count);
}

bool queue_send(struct queue *queue, size_t slice_bytes)
{
    struct freight *freight = &queue->workspace->freight;
    ssize_t result;
    if (freight_remains(&queue->remainder)) {
        result = freight_send_remainder(&queue->remainder, slice_bytes, send_pieces, queue);
    } else {
        /* Data that was asked for holds a buffer in the target: it goes before other payloads. */
        for (size_t bytes = 0; freight_has_room(freight) && bytes < slice_bytes;) {
            struct command *command = LIST_FRONT(&queue->unsent, struct command, link);
            struct command *asked = LIST_FRONT(&queue->sending_data, struct command, link);
            if (command && !queue->stalled &&
                !(asked && command->entry.sgl.type == NVME_SGL_IN_CAPSULE))
                bytes += load_capsule(queue, command);
            else if (asked)
                bytes += load_data(queue, asked, slice_bytes - bytes);
            else
                break;
        }
        result = freight_send(freight, &queue->remainder, send_pieces, queue);
    }
    return result >= 0 || FAIL(queue->why, (int)result, "the connection to the target was lost: %s",
                               strerror((int)-result));
}

int queue_execute(struct queue *queue, struct nvme_command entry, void *data, uint32_t data_bytes,
                  uint64_t *result)
{
    struct command *command = queue_take_command(queue);
    if (!command)
        return -1; /* an earlier one never finished */
    command->entry = entry;
    command->data = data;
    command->data_bytes = data_bytes;
    queue_start_command(queue, command, CID_UNWINDOWED);
    if (!run_until(queue, has_finished))
        return -1;
    queue_free_command(queue, command);
    if (result)
        *result = command->result;
    return command->status;
}
