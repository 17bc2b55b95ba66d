/* Fuzzes what a target sends to one of liblaneway's queues. This file is the queue's transport. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "initiator/lib/controller.h"
#include "tests/fuzz/keys.h"
#include "tests/fuzz/script.h"

enum initiator_action {
    /* The argument is the most that one read returns, or 0 for no limit. */
    TARGET_RAW,
    TARGET_PDU,
    CALLER_START,  /* the argument is the opcode; the body a struct command_wish */
    SOCKET_NARROW, /* one send takes at most the argument's square, or with 0 all */
    INITIATOR_ACTION_COUNT,
};
/* The first step's action, beside the digests. Its argument is the capsule's data, in 512 bytes. */
enum { WITH_EXTENSION = 4, WITH_HOST_KEY = 8, WITH_CONTROLLER_KEY = 16 };
enum { DEPTH = 8, MAX_COMMAND_BYTES = 512 * KIB, MAX_SENDS = 64, HANDLE = 3 };

struct NVME_PACKED command_wish {
    uint32_t data_bytes;
    uint16_t cid; /* a window's slot, or more for none */
};

static struct line {
    struct script script;
    struct pdu_format format;
    struct pdu_reader sent;
    size_t start, end, read_limit_bytes, send_limit_bytes;
    bool closed;
} line;
static uint8_t incoming[FREIGHT_MAX_BYTES];

static ssize_t put_incoming(void *unused, const struct iovec *pieces, unsigned count)
{
    (void)unused;
    line.start = line.end = 0;
    for (unsigned i = 0; i < count; i++) {
        size_t bytes = MIN(pieces[i].iov_len, sizeof(incoming) - line.end);
        memcpy(incoming + line.end, pieces[i].iov_base, bytes);
        line.end += bytes;
    }
    return (ssize_t)line.end;
}

/* All that the target said before has been read. */
static void target_says(struct step step)
{
    line.read_limit_bytes = step.argument ?: SIZE_MAX;
    if (step.action % INITIATOR_ACTION_COUNT == TARGET_PDU)
        script_send_pdu(step.body, line.format, put_incoming, NULL);
    else
        put_incoming(NULL, &(struct iovec){(void *)step.body.next, script_bytes(step.body)}, 1);
}

int transport_connect(const struct addrinfo *to, uint32_t timeout_ms)
{
    (void)to;
    (void)timeout_ms;
    return HANDLE;
}

void transport_close(int handle)
{
    (void)handle;
    line.closed = true;
}

ssize_t transport_receive(int handle, const struct iovec plan[2])
{
    (void)handle;
    if (line.closed)
        return -ECONNRESET;
    size_t first = line.start, end = first + MIN(line.end - first, line.read_limit_bytes);
    for (unsigned i = 0; i < 2; i++) {
        size_t bytes = MIN(plan[i].iov_len, end - line.start);
        if (bytes)
            memcpy(plan[i].iov_base, incoming + line.start, bytes);
        line.start += bytes;
    }
    return (ssize_t)(line.start - first);
}

/* The copy has ASan look at every byte. */
ssize_t transport_send(int handle, const struct iovec *pieces, unsigned count)
{
    (void)handle;
    static uint8_t copy[FREIGHT_MAX_BYTES];
    size_t taken = 0;
    for (unsigned i = 0; i < count; i++) {
        size_t bytes = MIN(pieces[i].iov_len, line.send_limit_bytes - taken);
        memcpy(copy + taken, pieces[i].iov_base, bytes);
        taken += bytes;
    }
    check_pdus(&line.sent, (struct pdu_input){copy, copy + taken});
    return (ssize_t)taken;
}

/* Only while the queue opens and authenticates. */
void transport_wait(struct pollfd *waits, unsigned count, uint64_t timeout_ns)
{
    (void)waits;
    (void)count;
    (void)timeout_ns;
    struct step step;
    if (line.start < line.end)
        return;
    if (script_next(&line.script, &step))
        target_says(step);
    else
        line.closed = true;
}

/* Each buffer is an allocation of its own, which ends with its command. */
static void start_command(struct queue *queue, struct step step)
{
    struct command_wish wish;
    script_take(&step.body, &wish, sizeof(wish));
    bool windowed = queue->extension && wish.cid < FIRST_UNWINDOWED_CID && !queue->by_cid[wish.cid];
    struct command *command = queue_take_command(queue);
    if (!command)
        return;
    command->entry.opcode = step.argument;
    if (nvme_data_direction(&command->entry))
        command->data_bytes = wish.data_bytes % (MAX_COMMAND_BYTES + 1);
    command->data = command->data_bytes ? calloc(command->data_bytes, 1) : NULL;
    queue_start_command(queue, command, windowed ? wish.cid : CID_UNWINDOWED);
}

static void reap(struct queue *queue)
{
    LIST_EACH (command, &queue->finished, struct command, link) {
        if (!command->status && command->moved_bytes != command->data_bytes)
            finding("a command succeeded without its data");
        if (!queue->outstanding)
            finding("a command finished twice");
        free(command->data);
        command->data = NULL;
        queue_free_command(queue, command);
    }
}

/* False when the queue has failed. */
static bool play(struct queue *queue, struct step step)
{
    enum initiator_action action = step.action % INITIATOR_ACTION_COUNT;
    if (action == CALLER_START)
        start_command(queue, step);
    else if (action == SOCKET_NARROW)
        line.send_limit_bytes = (size_t)step.argument * step.argument ?: SIZE_MAX;
    else
        target_says(step);
    bool healthy = true;
    while (healthy && line.start < line.end) {
        healthy = queue_receive(queue, MAX_SLICE_BYTES);
        reap(queue);
    }
    for (unsigned i = 0; healthy && i < MAX_SENDS && queue_has_output(queue); i++)
        healthy = queue_send(queue, (size_t)64 * KIB);
    return healthy;
}

static bool authenticate(struct queue *queue, const struct queue_settings *settings, bool mutual)
{
    struct credentials keys = {HOST_KEY, CONTROLLER_KEY};
    if (!mutual)
        keys.controller = (struct key){0};
    struct controller controller = {.settings = *settings,
                                    .subsystem_nqn = "nqn.2026-12.io.laneway:sim"};
    controller.settings.keys = &keys;
    bool passed = controller_authenticate(&controller, queue);
    for (unsigned i = 0; i < DEPTH; i++)
        queue->commands[i].data = NULL; /* it was not ours to free */
    if (passed && getenv("FUZZ_SHOW_OUTCOME"))
        (void)puts("authenticated");
    return passed;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    static struct workspace workspace;
    static const struct address address = {
        .host = "127.0.0.1", .service = "4420", .host_nqn = "nqn.sim:keyed"};
    line = (struct line){.script = {bytes, bytes + length}, .send_limit_bytes = SIZE_MAX};
    struct step first = {0};
    script_next(&line.script, &first);
    line.format.digests = first.action & PDU_DIGESTS;
    struct failure why = {0};
    struct queue_settings settings = {.address = &address,
                                      .workspace = &workspace,
                                      .why = &why,
                                      .timeout_ms = INT32_MAX,
                                      .digests = line.format.digests};
    struct queue *queue = queue_open(&settings, DEPTH);
    bool healthy = queue && (!(first.action & WITH_HOST_KEY) ||
                             authenticate(queue, &settings, first.action & WITH_CONTROLLER_KEY));
    if (healthy) {
        queue->extension = first.action & WITH_EXTENSION;
        queue->capsule_data_bytes = first.argument * 512;
    }
    for (struct step step; healthy && script_next(&line.script, &step);)
        healthy = play(queue, step);
    if (!healthy && (why.code >= 0 || !why.text[0]))
        finding("a queue failed without saying why");
    for (unsigned i = 0; queue && i < DEPTH; i++)
        free(queue->commands[i].data);
    queue_close(queue);
    return 0;
}
