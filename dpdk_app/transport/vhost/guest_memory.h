/*
 * A guest's memory, as this process maps it. Its thread changes it only while no ring runs.
 * Its owner can shrink it at any time: we then see zeroes, and `is_lost`.
 */
#pragma once

#include <stdatomic.h>
#include <sys/uio.h>

#include "common/failure.h"
#include "dpdk_app/transport/vhost/protocol.h"

enum { MAX_MEMORY_SLOTS = 64 };

struct guest_memory {
    unsigned slot_count;
    atomic_bool is_lost;
    bool is_taken;
    struct memory_slot {
        uint64_t guest_address, frontend_address, bytes;
        uint8_t *start;
    } slots[MAX_MEMORY_SLOTS];
    /* Whole pages, for each slot and last for the journal. A signal handler reads them. */
    struct mapping {
        _Atomic uintptr_t start;
        _Atomic size_t bytes;
    } mappings[MAX_MEMORY_SLOTS + 1];
};

/* Control core. NULL if there are too many. One that is given back must be empty. */
struct guest_memory *guest_memory_take(void);
void guest_memory_give_back(struct guest_memory *memory);

bool guest_memory_add(struct guest_memory *memory, const struct vhost_region *region,
                      struct failure *why);
void guest_memory_remove(struct guest_memory *memory, uint64_t guest_address);
void guest_memory_remove_all(struct guest_memory *memory);
/* It replaces any earlier one. */
void *guest_memory_map_journal(struct guest_memory *memory, const struct vhost_region *region,
                               struct failure *why);
void guest_memory_unmap_journal(struct guest_memory *memory);

/* NULL unless all of it lies in one slot, at that alignment. */
void *guest_memory_of_frontend(const struct guest_memory *memory, uint64_t address, size_t bytes,
                               size_t alignment);

/* As much as lies in one slot. Its base is NULL if the address is in none. */
static inline struct iovec guest_memory_at(const struct guest_memory *memory, uint64_t address,
                                           uint32_t bytes)
{
    for (unsigned i = 0; i < memory->slot_count; i++) {
        const struct memory_slot *slot = &memory->slots[i];
        uint64_t offset = address - slot->guest_address;
        if (offset < slot->bytes)
            return (struct iovec){slot->start + offset, MIN(bytes, slot->bytes - offset)};
    }
    return (struct iovec){0};
}
