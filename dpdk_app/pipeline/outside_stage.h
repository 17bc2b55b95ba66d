/*
 * One I/O queue's passage through the PDU stage of an outside device. Answers come later, twice
 * or never, and are not trusted: a command that gets none goes to the core's own pipeline, and a
 * completion leaves only if it is known here to be due.
 */
#pragma once

#include "dpdk_app/pipeline/pdu_stage.h"
#include "dpdk_app/runtime/core.h"

struct outside_stage;

struct outside_stage_ops {
    /* Once for each command taken. Without `answered`, `pdu` is still as the host wrote it. */
    void (*tagged)(struct outside_stage *stage, void *request, struct pdu_command *pdu,
                   bool answered);
    void (*completions_due)(struct outside_stage *stage);
};

struct outside_stage {
    struct outside_channel *channel; /* its core's; NULL without a device */
    const struct outside_stage_ops *ops;
    struct pdu_stage *own; /* which keeps the slots in use */
    uint16_t tenant;
    bool extension;
    bool usable; /* the device has shown that it knows this queue */
    uint64_t heard_ns, next_probe_ns;
    struct list holding_link;
    uint32_t holding_windows, due_windows;
    struct outside_window {
        uint32_t held_slots;   /* succeeded, and waiting for the device's word */
        uint32_t ticked_slots; /* of those, the ones that a tick has asked for */
        uint32_t due_slots;    /* to report together */
        uint32_t single_slots; /* to report one by one */
        bool stalled;
        uint64_t deadline_ns;
    } windows[WINDOW_COUNT];
};

enum outside_counter {
    OUTSIDE_TAGGED_COMMANDS,
    OUTSIDE_UNANSWERED_COMMANDS,
    OUTSIDE_COALESCED_RESPONSES,
    OUTSIDE_UNANSWERED_WINDOWS,
    OUTSIDE_COUNTER_COUNT,
};

/* Control core. */
bool outside_channels_create(uint64_t timeout_ns);
void outside_channels_destroy(void);
void outside_channels_count(uint64_t totals[OUTSIDE_COUNTER_COUNT]);

/* Does nothing unless the engine has started. */
void outside_stage_bind(struct outside_stage *stage, const struct outside_stage_ops *ops,
                        const struct core *core, struct pdu_stage *own, uint16_t tenant,
                        bool extension);
/* Forgets the commands that wait for an answer. */
void outside_stage_unbind(struct outside_stage *stage);

/* Sends a command to be tagged. False if the device cannot take it now. */
bool outside_stage_command(struct outside_stage *stage, const struct pdu_command *pdu,
                           void *request);

/* For a windowed command that the device tagged. True if it is held; if not, send it now. */
bool outside_stage_complete(struct outside_stage *stage, struct nvme_completion completion);

/* The next completion to send, while `due_windows` is not 0. */
struct nvme_completion outside_stage_take_due(struct outside_stage *stage);
