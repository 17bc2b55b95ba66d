/*
 * A namespace's reservations. Their commands come to the control core, which takes one at a time:
 * it stores the outcome, sets the volume's gate, and only then answers.
 */
#pragma once

#include "common/list.h"
#include "dpdk_app/nvme/reservation_state.h"

enum { MAX_REPORT_BYTES = 64 * KIB };

struct namespace_entry;

struct reservations {
    char *path;      /* of the file that keeps them, or NULL. A shared volume keeps its own */
    bool is_unknown; /* they have not been read, so no command may pass */
    bool is_being_read;
    struct reservation_state *state;   /* NULL while nobody has registered */
    uint32_t tenure;                   /* of a shared volume, in which they were read */
    struct list waiting;               /* requests */
    struct reservation_change *change; /* the one that is under way */
};

/* All are for the control core. */
void reservations_start(void);
void reservations_init(struct namespace_entry *entry);
void reservations_destroy(struct namespace_entry *entry);
/* For one whose state was unknown. */
void reservations_adopt(struct namespace_entry *entry, const struct reservation_state *state);
/* From its reservations, and from the role of a shared volume, whose note it reads. */
void reservations_set_gate(struct namespace_entry *entry);

bool reservations_are_offered(const struct namespace_entry *entry);
bool reservations_can_persist(const struct namespace_entry *entry);
