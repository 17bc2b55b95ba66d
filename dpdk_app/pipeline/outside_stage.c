#include "dpdk_app/pipeline/outside_stage.h"

#include <rte_random.h>

#include "common/memory.h"
#include "dpdk_app/pipeline/engine.h"

#define PROBE_INTERVAL_NS (10 * NS_PER_MS)
#define WINDOW_CHECK_INTERVAL_NS (500 * NS_PER_US)
enum { MAX_WAITING_COMMANDS = 1024, BURST_FRAMES = 32 };

struct waiting_command {
    struct outside_stage *stage; /* NULL once it waits no more */
    void *request;
    uint64_t sent_ns;
    struct pdu_command pdu;
};

/* A data core's dealings with the device. */
struct outside_channel {
    struct poller poller;
    struct core *core;
    uint64_t timeout_ns, next_window_check_ns;
    uint64_t oldest_ticket, next_ticket;
    struct list holding;
    _Atomic uint64_t counters[OUTSIDE_COUNTER_COUNT];
    struct outside_stage *stages[MAX_CONNECTIONS]; /* by queue number */
    struct waiting_command waiting[MAX_WAITING_COMMANDS];
};

static struct outside_channel *_Atomic channels[MAX_CORES];

static bool send_frame(const struct outside_stage *stage, struct engine_frame *frame,
                       enum pdu_frame_event event)
{
    pdu_frame_address(&frame->pdu, stage->own->queue_number, event);
    frame->core_index = stage->channel->core->index;
    return engine_send(frame);
}

static void send_response(const struct outside_stage *stage, enum pdu_frame_event event,
                          struct nvme_completion completion)
{
    struct engine_frame frame = {0};
    frame.pdu.response = pdu_frame_response(completion);
    (void)send_frame(stage, &frame, event);
}

static void signal_window(const struct outside_stage *stage, enum pdu_frame_event event,
                          unsigned window)
{
    send_response(stage, event, (struct nvme_completion){.cid = window * WINDOW_SLOTS});
}

/* ---- Commands ---- */

bool outside_stage_command(struct outside_stage *stage, const struct pdu_command *pdu,
                           void *request)
{
    struct outside_channel *channel = stage->channel;
    uint64_t now_ns = channel->core->now_ns;
    if (!stage->usable && now_ns >= stage->next_probe_ns) {
        stage->next_probe_ns = now_ns + PROBE_INTERVAL_NS;
        signal_window(stage, EVENT_PROBE, 0);
    }
    struct engine_frame frame = {.pdu.command = *pdu, .ticket = channel->next_ticket};
    if (!stage->usable || channel->next_ticket - channel->oldest_ticket == MAX_WAITING_COMMANDS ||
        !send_frame(stage, &frame, EVENT_PDU))
        return false;
    channel->waiting[channel->next_ticket++ % MAX_WAITING_COMMANDS] =
        (struct waiting_command){stage, request, now_ns, *pdu};
    return true;
}

static void stop_waiting(struct waiting_command *command, bool answered)
{
    struct outside_stage *stage = command->stage;
    command->stage = NULL;
    stage->channel->counters[answered ? OUTSIDE_TAGGED_COMMANDS : OUTSIDE_UNANSWERED_COMMANDS]++;
    stage->ops->tagged(stage, command->request, &command->pdu, answered);
}

static void hear_command(struct outside_stage *stage, const struct engine_frame *frame)
{
    struct outside_channel *channel = stage->channel;
    struct waiting_command *command = &channel->waiting[frame->ticket % MAX_WAITING_COMMANDS];
    if (frame->ticket - channel->oldest_ticket >= channel->next_ticket - channel->oldest_ticket ||
        command->stage != stage)
        return;
    if (frame->pdu.command.command.tenant != tenant_mark(stage->tenant)) {
        stage->usable = false;
        stop_waiting(command, false);
        return;
    }
    /* Only the tag is taken. A host that did not ask for a window could not read its completion. */
    struct nvme_command *ours = &command->pdu.command;
    bool may_be_windowed = stage->extension && (ours->tag & TAG_VALID) &&
                           (ours->tag & TAG_WINDOWED) && ours->cid < FIRST_UNWINDOWED_CID;
    ours->tenant = tenant_mark(stage->tenant);
    ours->tag = frame->pdu.command.command.tag & (may_be_windowed ? 0xff : ~TAG_WINDOWED);
    stop_waiting(command, true);
}

static void expire_commands(struct outside_channel *channel)
{
    for (; channel->oldest_ticket != channel->next_ticket; channel->oldest_ticket++) {
        struct waiting_command *command =
            &channel->waiting[channel->oldest_ticket % MAX_WAITING_COMMANDS];
        if (!command->stage)
            continue;
        if (channel->core->now_ns < command->sent_ns + channel->timeout_ns)
            return;
        /* One lost frame among answers is no reason to leave the device. */
        if (command->stage->heard_ns <= command->sent_ns)
            command->stage->usable = false;
        stop_waiting(command, false);
    }
}

/* ---- Completions ---- */

bool outside_stage_complete(struct outside_stage *stage, struct nvme_completion completion)
{
    unsigned number = completion.cid / WINDOW_SLOTS;
    if (stage->usable)
        send_response(stage, EVENT_PDU, completion);
    if (!stage->usable || completion.status || completion.result) {
        pdu_stage_free_slots(stage->own, number, slot_bit(completion.cid));
        return false;
    }
    struct outside_window *window = &stage->windows[number];
    window->held_slots |= slot_bit(completion.cid);
    if (!window->ticked_slots)
        window->deadline_ns = stage->channel->core->now_ns + WINDOW_STALL_NS;
    stage->holding_windows |= UINT32_C(1) << number;
    list_append(&stage->channel->holding, &stage->holding_link);
    return true;
}

/* Makes due those of `slots` that are held. False if none is. */
static bool release(struct outside_stage *stage, unsigned number, uint32_t slots, bool together)
{
    struct outside_window *window = &stage->windows[number];
    slots &= window->held_slots;
    if (!slots)
        return false;
    *(together ? &window->due_slots : &window->single_slots) |= slots;
    window->held_slots &= ~slots;
    window->ticked_slots &= ~slots;
    if (!window->ticked_slots)
        window->deadline_ns = stage->channel->core->now_ns + WINDOW_STALL_NS;
    if (!window->held_slots)
        stage->holding_windows &= ~(UINT32_C(1) << number);
    stage->due_windows |= UINT32_C(1) << number;
    stage->ops->completions_due(stage);
    return true;
}

static void tick(struct outside_stage *stage, unsigned number)
{
    struct outside_window *window = &stage->windows[number];
    if (!window->held_slots || window->ticked_slots)
        return;
    window->ticked_slots = window->held_slots;
    window->stalled = true;
    window->deadline_ns = stage->channel->core->now_ns + stage->channel->timeout_ns;
    signal_window(stage, EVENT_TICK, number);
}

static void check_windows(struct outside_stage *stage)
{
    for (uint32_t rest = stage->holding_windows; rest; rest &= rest - 1) {
        unsigned number = (unsigned)__builtin_ctz(rest);
        const struct outside_window *window = &stage->windows[number];
        if (stage->usable && stage->channel->core->now_ns < window->deadline_ns)
            continue;
        if (stage->usable && !window->ticked_slots) {
            tick(stage, number);
        } else {
            stage->channel->counters[OUTSIDE_UNANSWERED_WINDOWS]++;
            release(stage, number, UINT32_MAX, true);
        }
    }
    if (!stage->holding_windows)
        list_remove(&stage->holding_link);
}

static void hear_response(struct outside_stage *stage, const struct pdu_frame *frame)
{
    const struct nvme_completion completion = frame->response.completion;
    unsigned number = completion.cid / WINDOW_SLOTS;
    if (number >= WINDOW_COUNT)
        return;
    if (completion.result >> 32 == COALESCED_DW1) {
        /* What a tick's answer leaves out of what it asked for was lost on the way. */
        uint32_t asked = frame->event == EVENT_TICK ? stage->windows[number].ticked_slots : 0;
        stage->channel->counters[OUTSIDE_COALESCED_RESPONSES] +=
            release(stage, number, (uint32_t)completion.result | asked, true);
    } else if (!completion.status) {
        release(stage, number, slot_bit(completion.cid), false);
    }
    if (frame->notes & NOTE_RELEASE_DUE)
        tick(stage, number);
}

struct nvme_completion outside_stage_take_due(struct outside_stage *stage)
{
    unsigned number = (unsigned)__builtin_ctz(stage->due_windows);
    struct outside_window *window = &stage->windows[number];
    uint32_t slots = window->due_slots ?: window->single_slots & -window->single_slots;
    struct nvme_completion completion =
        window->due_slots
            ? coalesced_completion(number, slots)
            : (struct nvme_completion){.cid = number * WINDOW_SLOTS + __builtin_ctz(slots)};
    window->due_slots = 0;
    window->single_slots &= ~slots;
    if (!window->single_slots)
        stage->due_windows &= ~(UINT32_C(1) << number);
    pdu_stage_free_slots(stage->own, number, slots);
    /* A lost frame leaves a bit in the device, on which every later use would stall. */
    if (window->stalled && !stage->own->windows[number].busy_slots) {
        window->stalled = false;
        signal_window(stage, EVENT_RESET, number);
    }
    return completion;
}

/* ---- The channel ---- */

static void hear_probe(struct outside_stage *stage, const struct pdu_frame *frame)
{
    uint64_t binding = (uint64_t)stage->extension << 32 | stage->tenant;
    if (stage->usable || frame->response.completion.result != binding)
        return;
    stage->usable = true;
    for (unsigned window = 0; stage->extension && window < WINDOW_COUNT; window++)
        signal_window(stage, EVENT_RESET, window);
}

static void hear(struct outside_channel *channel, const struct engine_frame *frame)
{
    uint16_t queue_number = be16toh(frame->pdu.queue_number);
    struct outside_stage *stage =
        queue_number < MAX_CONNECTIONS ? channel->stages[queue_number] : NULL;
    if (!stage)
        return;
    stage->heard_ns = channel->core->now_ns;
    if (frame->pdu.command.common.type == PDU_COMMAND)
        hear_command(stage, frame);
    else if (frame->pdu.event == EVENT_PROBE)
        hear_probe(stage, &frame->pdu);
    else
        hear_response(stage, &frame->pdu);
}

static bool poll_channel(struct poller *poller, struct core *core)
{
    struct outside_channel *channel = CONTAINER_OF(poller, struct outside_channel, poller);
    struct engine_frame frames[BURST_FRAMES];
    unsigned count = engine_receive(core, frames, BURST_FRAMES);
    for (unsigned i = 0; i < count; i++)
        hear(channel, &frames[i]);
    expire_commands(channel);
    if (core->now_ns >= channel->next_window_check_ns) {
        channel->next_window_check_ns = core->now_ns + WINDOW_CHECK_INTERVAL_NS;
        LIST_EACH (stage, &channel->holding, struct outside_stage, holding_link)
            check_windows(stage);
    }
    poller->expecting =
        channel->oldest_ticket != channel->next_ticket || !list_empty(&channel->holding);
    return count;
}

void outside_stage_bind(struct outside_stage *stage, const struct outside_stage_ops *ops,
                        const struct core *core, struct pdu_stage *own, uint16_t tenant,
                        bool extension)
{
    struct outside_channel *channel = channels[core->index];
    if (!channel)
        return;
    *stage = (struct outside_stage){channel, ops, own, tenant, extension};
    channel->stages[own->queue_number] = stage;
    list_append(&channel->core->pollers, &channel->poller.link);
}

void outside_stage_unbind(struct outside_stage *stage)
{
    struct outside_channel *channel = stage->channel;
    if (!channel)
        return;
    for (uint64_t ticket = channel->oldest_ticket; ticket != channel->next_ticket; ticket++) {
        if (channel->waiting[ticket % MAX_WAITING_COMMANDS].stage == stage)
            channel->waiting[ticket % MAX_WAITING_COMMANDS].stage = NULL;
    }
    channel->stages[stage->own->queue_number] = NULL;
    list_remove(&stage->holding_link);
    *stage = (struct outside_stage){0};
}

bool outside_channels_create(uint64_t timeout_ns)
{
    struct outside_channel *made[MAX_CORES] = {0};
    bool whole = true;
    for (unsigned i = 1; i < core_count; i++)
        whole &= (made[i] = memory_reserve(sizeof(*made[i]))) != NULL;
    for (unsigned i = 1; i < core_count; i++) {
        if (!whole) {
            memory_release(made[i], sizeof(*made[i]));
            continue;
        }
        made[i]->poller.poll = poll_channel;
        made[i]->core = cores[i];
        made[i]->timeout_ns = timeout_ns;
        /* So that an answer meant for an earlier process matches nothing. */
        made[i]->oldest_ticket = made[i]->next_ticket = rte_rand();
        list_init(&made[i]->holding);
        channels[i] = made[i];
    }
    return whole;
}

void outside_channels_destroy(void)
{
    for (unsigned i = 1; i < core_count; i++)
        memory_release(atomic_exchange(&channels[i], NULL), sizeof(struct outside_channel));
}

void outside_channels_count(uint64_t totals[OUTSIDE_COUNTER_COUNT])
{
    for (unsigned i = 1; i < core_count; i++) {
        for (unsigned counter = 0; channels[i] && counter < OUTSIDE_COUNTER_COUNT; counter++)
            totals[counter] += channels[i]->counters[counter];
    }
}
