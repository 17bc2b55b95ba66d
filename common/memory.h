#pragma once

#include <stddef.h>
#include <sys/mman.h>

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

static inline void memory_release(void *memory, size_t bytes)
{
    if (memory)
        (void)munmap(memory, bytes);
}
