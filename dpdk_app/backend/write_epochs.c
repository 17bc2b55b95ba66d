#include "dpdk_app/backend/write_epochs.h"

#include "common/memory.h"
#include "common/util.h"

enum { GRANULE_BYTES = 4 * KIB, MAX_LISTED_BYTES = 4 * MIB };

bool write_epochs_init(struct write_epochs *epochs, uint32_t entry_count, bool raced)
{
    *epochs =
        (struct write_epochs){memory_reserve(entry_count * sizeof(uint64_t)), entry_count, raced};
    return epochs->table != NULL;
}

void write_epochs_destroy(struct write_epochs *epochs)
{
    memory_release((void *)epochs->table, epochs->entry_count * sizeof(uint64_t));
    epochs->table = NULL;
}

uint64_t write_epochs_last(const struct write_epochs *epochs, uint64_t start, uint64_t end)
{
    if (end - start > MAX_LISTED_BYTES)
        return epochs->latest;
    uint64_t last = epochs->wide;
    for (uint64_t granule = start / GRANULE_BYTES; granule * GRANULE_BYTES < end; granule++) {
        uint64_t epoch = epochs->table[granule & (epochs->entry_count - 1)];
        last = MAX(last, epoch);
    }
    return last;
}

/* Another core may be stamping another range that has the same entry. */
static void raise_to(_Atomic uint64_t *entry, uint64_t epoch)
{
    for (uint64_t seen = *entry;
         seen < epoch && !atomic_compare_exchange_weak(entry, &seen, epoch);)
        continue;
}

void write_epochs_stamp(struct write_epochs *epochs, uint64_t start, uint64_t end, uint64_t epoch)
{
    raise_to(&epochs->latest, epoch);
    if (end - start > MAX_LISTED_BYTES) {
        raise_to(&epochs->wide, epoch);
        return;
    }
    for (uint64_t granule = start / GRANULE_BYTES; granule * GRANULE_BYTES < end; granule++) {
        _Atomic uint64_t *entry = &epochs->table[granule & (epochs->entry_count - 1)];
        if (epochs->raced)
            raise_to(entry, epoch);
        else
            atomic_store_explicit(entry, epoch, memory_order_relaxed);
    }
}
