/*
 * The target's side of the P4 PDU stage. It wraps PDU headers in frames and obeys what comes out.
 * The pipeline decides when completions leave; whether one may is checked here, against what the
 * controller knows, so that a wrong or missing frame costs time and never correctness.
 */
#pragma once

#include "common/extension.h"
#include "common/pdu.h"
#include "dpdk_app/pipeline/pipeline.h"

/* One I/O queue's passage through its core's pipeline. */
struct pdu_stage {
    struct p4_pipeline *pipeline;
    uint16_t queue_number;
    uint32_t holding_windows;
    struct {
        uint32_t busy_slots; /* admitted and not yet reported */
        uint32_t held_slots; /* of those, the ones that have succeeded */
        uint64_t release_ns;
    } windows[WINDOW_COUNT];
};

/* Completions to send now, in order. The queue's head and number are the sender's to fill in. */
struct completions {
    unsigned count;
    struct nvme_completion items[2];
};

/* Finds the program's tables. False if one is missing. */
bool pdu_stage_link(void);

/* Table changes for a tenant, to make in every core's pipeline. */
struct table_change {
    unsigned table;
    bool deleting;
    struct p4_entry entry;
};
struct table_change pdu_stage_lane_entry(uint16_t tenant, enum lane lane);
struct table_change pdu_stage_coalescing_entry(uint16_t tenant);
bool table_change_apply(struct p4_pipeline *pipeline, const struct table_change *change);
/* Whether the target itself fills that table, one core at a time. */
bool pdu_stage_owns_table(unsigned table);
/* The lane that a pipeline's table gives a tenant. */
enum lane pdu_stage_tenant_lane(const struct p4_pipeline *pipeline, uint16_t tenant);

void pdu_stage_bind(struct pdu_stage *stage, struct p4_pipeline *pipeline, uint16_t queue_number,
                    uint16_t tenant, bool extension);
void pdu_stage_unbind(struct pdu_stage *stage);

/* Has a command tagged, in place, and returns the lane that it is steered to. */
enum lane pdu_stage_command(struct pdu_stage *stage, struct pdu_command *pdu);

/* For a command tagged as windowed. False if its slot is in use. */
bool pdu_stage_claim_slot(struct pdu_stage *stage, uint16_t cid);
void pdu_stage_free_slots(struct pdu_stage *stage, unsigned window, uint32_t slots);

/* `windowed` says that the command claimed its slot. */
struct completions pdu_stage_complete(struct pdu_stage *stage, struct nvme_completion completion,
                                      bool windowed, uint64_t now_ns);

/* A bitmap of the windows that have held completions for too long. */
uint32_t pdu_stage_stalled_windows(const struct pdu_stage *stage, uint64_t now_ns);
struct completions pdu_stage_release(struct pdu_stage *stage, unsigned window);
