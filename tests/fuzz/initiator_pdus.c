/* Fuzzes what a target sends to liblaneway, or leaves in its rings. No session or thread runs. */
#include <stdlib.h>
#include <string.h>

#include "initiator/lib/region.h"
#include "tests/fuzz/keys.h"
#include "tests/fuzz/line.h"

/* The first step's action, beside the digests. Its argument is the capsule's data, in 512 bytes. */
enum { WITH_EXTENSION = 4, WITH_HOST_KEY = 8, WITH_CONTROLLER_KEY = 16, OPENING_SHIFT = 5 };
/* How the queue comes to be. The first three skip the controller, so short inputs get far. */
enum opening { OPEN_TCP, OPEN_SHARED, OPEN_RING, OPEN_CONTROLLER, OPEN_BY_NAME, OPENING_COUNT };
enum { DEPTH = 8, MAX_COMMAND_BYTES = 1 * MIB, MAX_SENDS = 64 };
#define SUBSYSTEM_NQN "nqn.2026-12.io.laneway:sim"

struct NVME_PACKED command_params {
    uint32_t data_bytes;
    uint16_t cid; /* a window's slot, or more for none */
};

static struct region region;
/* By command. Each is an allocation of its own, which ends with its command. */
static uint8_t *buffers[DEPTH];

static void start_command(struct queue *queue, struct step step)
{
    struct command_params asked;
    script_take(&step.body, &asked, sizeof(asked));
    bool windowed =
        queue->extension && asked.cid < FIRST_UNWINDOWED_CID && !queue->by_cid[asked.cid];
    struct command *command = queue_take_command(queue);
    if (!command)
        return;
    command->entry.opcode = step.argument;
    if (nvme_data_direction(&command->entry))
        command->data_bytes = asked.data_bytes % (MAX_COMMAND_BYTES + 1);
    command->data = command->data_bytes ? calloc(command->data_bytes, 1) : NULL;
    buffers[command - queue->commands] = command->data;
    queue_start_command(queue, command, windowed ? asked.cid : CID_UNWINDOWED);
}

static void free_buffer(size_t index)
{
    free(buffers[index]);
    buffers[index] = NULL;
}

static void reap(struct queue *queue)
{
    LIST_EACH (command, &queue->finished, struct command, link) {
        /* A ring counts no bytes, and an Authentication Receive may come short. */
        bool counted = queue->fd >= 0 && command->entry.opcode != NVME_FABRICS;
        if (counted && !command->status && command->moved_bytes != command->data_bytes)
            finding("a command succeeded without its data");
        if (!queue->outstanding)
            finding("a command finished twice");
        free_buffer(command - queue->commands);
        queue_free_command(queue, command);
    }
}

/* The body is a completion; the argument its place in the ring. */
static bool play_on_ring(struct queue *queue, struct step step)
{
    if (step.action % INITIATOR_ACTION_COUNT == CALLER_START) {
        start_command(queue, step);
    } else {
        uint64_t completion;
        script_take(&step.body, &completion, sizeof(completion));
        header_of(&region)->rings[queue->lane].completions[step.argument] = completion;
    }
    bool healthy = ring_receive(queue, MAX_SLICE_BYTES);
    reap(queue);
    return healthy && ring_send(queue, MAX_SLICE_BYTES);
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
        line_say(step);
    bool healthy = true;
    while (healthy && line.start < line.end) {
        healthy = queue_receive(queue, MAX_SLICE_BYTES);
        reap(queue);
    }
    for (unsigned i = 0; healthy && i < MAX_SENDS && queue_has_output(queue); i++)
        healthy = queue_send(queue, (size_t)64 * KIB);
    return healthy;
}

static void use_region(struct queue *queue, enum local_path path)
{
    static alignas(struct region_header) uint8_t bytes[REGION_BUFFERS_OFFSET];
    memset(bytes, 0, sizeof(struct region_header));
    region =
        (struct region){.bytes = bytes, .size = sizeof(bytes), .path = path, .block_bytes = 512};
    queue->region = &region;
}

static struct queue *open_alone(struct controller *controller, enum opening opening,
                                struct step first)
{
    const struct queue_settings *settings = &controller->settings;
    struct queue *queue = (opening == OPEN_RING ? queue_create : queue_open)(settings, DEPTH);
    if (!queue)
        return NULL;
    if (opening != OPEN_TCP) {
        use_region(queue, opening == OPEN_RING ? LOCAL_DIRECT : LOCAL_SHARED);
    } else if (first.action & WITH_HOST_KEY && !controller_authenticate(controller, queue)) {
        queue_close(queue);
        return NULL;
    }
    queue->extension = first.action & WITH_EXTENSION;
    queue->capsule_data_bytes = first.argument * 512;
    return queue;
}

static struct queue *open_whole(struct controller *controller, enum opening opening,
                                struct step first)
{
    static const uint8_t session_id[SESSION_ID_BYTES] = {1};
    controller->session_id = session_id;
    controller->keep_alive_ms = 1000;
    char nqn[NVME_NQN_FIELD_BYTES] = SUBSYSTEM_NQN;
    struct namespace_info info;
    bool ready = (opening != OPEN_BY_NAME || discovery_resolve(&controller->settings, nqn)) &&
                 controller_open(controller, nqn, first.action & WITH_EXTENSION) &&
                 controller_find_namespace(controller, 0, &info) &&
                 controller_ask_for_queues(controller, 1);
    if (ready && (1U << info.block_shift > controller->max_transfer_bytes ||
                  controller->max_transfer_bytes > MAX_COMMAND_BYTES))
        finding("no command could move a block, or one could outgrow its buffers");
    return ready ? controller_open_queue(controller, 1, DEPTH) : NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    static struct workspace workspace;
    static const struct address address = {
        .place = {"127.0.0.1", "4420"}, .name = "sim", .host_nqn = "nqn.sim:keyed"};
    line = (struct line){.script = {bytes, bytes + length}};
    struct step first = {0};
    script_next(&line.script, &first);
    line.format.digests = first.action & PDU_DIGESTS;
    struct credentials keys = {0};
    if (first.action & WITH_HOST_KEY)
        keys.dhchap = (struct key)HOST_KEY;
    if (first.action & WITH_HOST_KEY && first.action & WITH_CONTROLLER_KEY)
        keys.controller = (struct key)CONTROLLER_KEY;
    struct failure why = {0};
    struct controller controller = {.settings = {.address = &address,
                                                 .workspace = &workspace,
                                                 .why = &why,
                                                 .timeout_ms = INT32_MAX,
                                                 .digests = line.format.digests,
                                                 .keys = &keys},
                                    .subsystem_nqn = SUBSYSTEM_NQN};
    enum opening opening = (first.action >> OPENING_SHIFT) % OPENING_COUNT;
    struct queue *queue =
        (opening < OPEN_CONTROLLER ? open_alone : open_whole)(&controller, opening, first);
    bool healthy = queue;
    for (struct step step; healthy && script_next(&line.script, &step);)
        healthy = (opening == OPEN_RING ? play_on_ring : play)(queue, step);
    if (!healthy && (why.code >= 0 || !why.text[0]))
        finding("a queue failed without saying why");
    if (healthy && !queue->outstanding && getenv("FUZZ_SHOW_OUTCOME"))
        (void)puts("served");
    for (size_t i = 0; i < DEPTH; i++)
        free_buffer(i);
    queue_close(queue);
    controller_close(&controller, false);
    return 0;
}
