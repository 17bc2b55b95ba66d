#include "initiator/lib/arena.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct buffer {
    struct list link;
    size_t offset, bytes;
};

void arena_open(struct arena *arena, struct region *region)
{
    *arena = (struct arena){region->bytes, region->size, region->bytes ? region->memory_fd : -1};
    list_init(&arena->buffers);
    region->borrowed = true;
    region->memory_fd = -1;
}

bool arena_rejoin(const struct arena *arena, struct region *region)
{
    struct stat ours, given;
    if (!region->bytes || fstat(arena->memory_fd, &ours) != 0 ||
        fstat(region->memory_fd, &given) != 0 || ours.st_ino != given.st_ino)
        return false;
    munmap(region->bytes, region->size);
    close(region->memory_fd);
    region->bytes = arena->bytes;
    region->borrowed = true;
    region->memory_fd = -1;
    return true;
}

static void forget_memory(struct arena *arena)
{
    if (arena->memory_fd >= 0)
        close(arena->memory_fd);
    arena->memory_fd = -1;
}

/* A target that is merely slow could still finish a read into a buffer that we have given back. */
void arena_make_private(struct arena *arena)
{
    if (!arena->bytes || arena->is_private)
        return;
    arena->is_private = true;
    forget_memory(arena);
    uint8_t *copy = mmap(NULL, arena->size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (copy == MAP_FAILED)
        return;
    LIST_EACH (buffer, &arena->buffers, struct buffer, link)
        memcpy(copy + buffer->offset, arena->bytes + buffer->offset, buffer->bytes);
    if (mremap(copy, arena->size, arena->size, MREMAP_MAYMOVE | MREMAP_FIXED, arena->bytes) ==
        MAP_FAILED)
        munmap(copy, arena->size);
}

void arena_close(struct arena *arena)
{
    if (!arena->bytes)
        return;
    LIST_EACH (buffer, &arena->buffers, struct buffer, link)
        free(buffer);
    munmap(arena->bytes, arena->size);
    forget_memory(arena);
}

void *arena_alloc(struct arena *arena, size_t bytes)
{
    if (!arena->bytes || bytes > arena->size)
        return NULL;
    bytes = roundup(MAX(bytes, 1), NVME_PAGE_BYTES);
    size_t offset = REGION_BUFFERS_OFFSET;
    struct list *before = &arena->buffers;
    LIST_EACH (buffer, &arena->buffers, struct buffer, link) {
        if (buffer->offset - offset >= bytes)
            break;
        offset = buffer->offset + buffer->bytes;
        before = &buffer->link;
    }
    struct buffer *buffer = bytes <= arena->size - offset ? malloc(sizeof(*buffer)) : NULL;
    if (!buffer)
        return NULL;
    *buffer = (struct buffer){.offset = offset, .bytes = bytes};
    list_link_between(before, &buffer->link, before->next);
    /* Or the target would have to find pages for it, in the middle of a read. */
    (void)madvise(arena->bytes + offset, bytes, MADV_POPULATE_WRITE);
    return arena->bytes + offset;
}

bool arena_free(struct arena *arena, void *bytes)
{
    if (!arena->bytes || (uintptr_t)bytes - (uintptr_t)arena->bytes >= arena->size)
        return false;
    LIST_EACH (buffer, &arena->buffers, struct buffer, link) {
        if (arena->bytes + buffer->offset == bytes) {
            list_remove(&buffer->link);
            free(buffer);
            break;
        }
    }
    return true;
}
