#pragma once

#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/util.h"

#define HUGE_PAGE_BYTES ((size_t)2 * MIB)

/* Zeroed, page-aligned address space that costs memory only where it is touched. NULL if none. */
static inline void *memory_reserve(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    (void)madvise(memory, bytes, MADV_NOHUGEPAGE);
    return memory;
}

/* The same, on a hugepage boundary, and in transparent hugepages where the kernel has them. */
static inline void *memory_reserve_huge(size_t bytes)
{
    bytes = roundup(bytes, (size_t)getpagesize());
    uint8_t *mapping = mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    size_t skipped_bytes = -(uintptr_t)mapping % HUGE_PAGE_BYTES;
    (void)munmap(mapping, skipped_bytes);
    mapping += skipped_bytes;
    (void)munmap(mapping + bytes, HUGE_PAGE_BYTES - skipped_bytes);
    (void)madvise(mapping, bytes, MADV_HUGEPAGE);
    (void)madvise(mapping, bytes, MADV_DONTDUMP);
    return mapping;
}

static inline void memory_release(void *memory, size_t bytes)
{
    if (memory)
        (void)munmap(memory, bytes);
}
