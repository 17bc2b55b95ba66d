#include "dpdk_app/transport/vhost/guest_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "dpdk_app/runtime/limits.h"

/* So that guests cannot use up the target's addresses. */
#define MAX_GUEST_BYTES ((uint64_t)4 << 40)
#define MAX_TOTAL_BYTES ((uint64_t)64 << 40)

/* Never freed, so that the signal handler can look through them. */
static struct guest_memory memories[MAX_GUESTS];
static atomic_uint used_count;
static _Atomic uint64_t total_bytes;
static struct sigaction earlier_action;

static bool blank_if_within(struct mapping *mapping, uintptr_t address)
{
    uintptr_t start = mapping->start;
    size_t bytes = mapping->bytes;
    return start && address - start < bytes && start == mapping->start &&
           mmap((void *)start, bytes, PROT_READ | PROT_WRITE, // NOLINT(performance-no-int-to-ptr)
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED;
}

/* A page is beyond the end of its file, or its filesystem has none left to give. */
static void on_bus_error(int number, siginfo_t *facts, void *context)
{
    (void)context;
    for (unsigned i = 0; i < used_count; i++) {
        for (size_t j = 0; j < ARRAY_LENGTH(memories[i].mappings); j++) {
            if (blank_if_within(&memories[i].mappings[j], (uintptr_t)facts->si_addr)) {
                memories[i].is_lost = true;
                return;
            }
        }
    }
    (void)sigaction(number, &earlier_action, NULL);
}

struct guest_memory *guest_memory_take(void)
{
    if (!used_count)
        (void)sigaction(SIGBUS,
                        &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
                        &earlier_action);
    for (unsigned i = 0; i < MAX_GUESTS; i++) {
        if (memories[i].is_taken)
            continue;
        used_count = MAX(used_count, i + 1);
        memories[i].is_taken = true;
        memories[i].is_lost = false;
        return &memories[i];
    }
    return NULL;
}

void guest_memory_give_back(struct guest_memory *memory)
{
    memory->is_taken = false;
}

static void unmap(struct mapping *mapping)
{
    uintptr_t start = atomic_exchange(&mapping->start, 0);
    size_t bytes = atomic_exchange(&mapping->bytes, 0);
    total_bytes -= bytes;
    if (start)
        (void)munmap((void *)start, bytes); // NOLINT(performance-no-int-to-ptr)
}

static uint8_t *map(struct guest_memory *memory, struct mapping *mapping,
                    const struct vhost_region *region, struct failure *why)
{
    /* Only these have seals. A fault on a file of a disk, or of FUSE, could stall a core. */
    struct stat facts;
    if (fcntl(region->fd, F_GET_SEALS) < 0 || fstat(region->fd, &facts) != 0) {
        failure_set(why, -EINVAL, "its memory must be a memfd, or a file on tmpfs or hugetlbfs");
        return NULL;
    }
    uint64_t file_bytes = facts.st_size, own_bytes = region->bytes;
    if (!region->bytes || region->offset > file_bytes ||
        region->bytes > file_bytes - region->offset) {
        failure_set(why, -EINVAL, "a region of its memory is not within its file");
        return NULL;
    }
    size_t skipped_bytes = region->offset % facts.st_blksize;
    size_t bytes = roundup(skipped_bytes + region->bytes, (size_t)facts.st_blksize);
    for (size_t i = 0; i < ARRAY_LENGTH(memory->mappings); i++)
        own_bytes += memory->mappings[i].bytes;
    if (own_bytes > MAX_GUEST_BYTES || total_bytes + bytes > MAX_TOTAL_BYTES) {
        failure_set(why, -ENOMEM, "a guest has at most 4 TiB of memory, and all together 64");
        return NULL;
    }
    uint8_t *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE,
                          region->fd, (off_t)(region->offset - skipped_bytes));
    if (start == MAP_FAILED) {
        failure_set(why, -errno, "cannot map its memory: %s", strerror(errno));
        return NULL;
    }
    (void)madvise(start, bytes, MADV_DONTDUMP);
    total_bytes += bytes;
    mapping->bytes = bytes;
    mapping->start = (uintptr_t)start;
    return start + skipped_bytes;
}

bool guest_memory_add(struct guest_memory *memory, const struct vhost_region *region,
                      struct failure *why)
{
    unsigned place = 0;
    while (place < memory->slot_count && memory->slots[place].bytes)
        place++;
    if (place == MAX_MEMORY_SLOTS)
        return FAIL(why, -ENOSPC, "a guest's memory has at most %d regions", MAX_MEMORY_SLOTS);
    uint8_t *start = map(memory, &memory->mappings[place], region, why);
    if (!start)
        return false;
    memory->slots[place] =
        (struct memory_slot){region->guest_address, region->frontend_address, region->bytes, start};
    memory->slot_count = MAX(memory->slot_count, place + 1);
    return true;
}

void guest_memory_remove(struct guest_memory *memory, uint64_t guest_address)
{
    for (unsigned i = 0; i < memory->slot_count; i++) {
        if (memory->slots[i].guest_address == guest_address) {
            memory->slots[i].bytes = 0;
            unmap(&memory->mappings[i]);
        }
    }
}

void guest_memory_remove_all(struct guest_memory *memory)
{
    while (memory->slot_count)
        unmap(&memory->mappings[--memory->slot_count]);
}

void *guest_memory_map_journal(struct guest_memory *memory, const struct vhost_region *region,
                               struct failure *why)
{
    guest_memory_unmap_journal(memory);
    return map(memory, &memory->mappings[MAX_MEMORY_SLOTS], region, why);
}

void guest_memory_unmap_journal(struct guest_memory *memory)
{
    unmap(&memory->mappings[MAX_MEMORY_SLOTS]);
}

void *guest_memory_of_frontend(const struct guest_memory *memory, uint64_t address, size_t bytes,
                               size_t alignment)
{
    for (unsigned i = 0; i < memory->slot_count; i++) {
        const struct memory_slot *slot = &memory->slots[i];
        uint64_t offset = address - slot->frontend_address;
        if (offset < slot->bytes && bytes <= slot->bytes - offset &&
            (uintptr_t)(slot->start + offset) % alignment == 0)
            return slot->start + offset;
    }
    return NULL;
}
