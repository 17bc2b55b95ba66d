/* When each part of a volume was last written, for io/fence.c. It may say later, but never earlier.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct write_epochs {
    _Atomic uint64_t *table;       /* 4 KiB granules share its entries */
    uint32_t entry_count;          /* a power of two */
    bool raced;                    /* several cores write to the volume */
    _Atomic uint64_t latest, wide; /* of any write; of one too long for the table */
};

bool write_epochs_init(struct write_epochs *epochs, uint32_t entry_count, bool raced);
void write_epochs_destroy(struct write_epochs *epochs);

/* The caller holds the range, for writing. */
uint64_t write_epochs_last(const struct write_epochs *epochs, uint64_t start, uint64_t end);
void write_epochs_stamp(struct write_epochs *epochs, uint64_t start, uint64_t end, uint64_t epoch);
