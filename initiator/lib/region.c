/* A region's mapping, and the buffers that the application takes from it. */
#include "initiator/lib/region.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct buffer {
    struct list link;
    size_t offset, bytes;
};

bool region_map(struct region *region, int fd, size_t size)
{
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return false;
    *region = (struct region){bytes, size, .doorbell_fd = -1, .socket_fd = -1, .device_fd = -1};
    list_init(&region->buffers);
    return true;
}

/* A target that is merely slow could still finish a read into a buffer that we have given back. */
static void make_private(struct region *region)
{
    uint8_t *copy = mmap(NULL, region->size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (copy == MAP_FAILED)
        return;
    LIST_EACH (buffer, &region->buffers, struct buffer, link)
        memcpy(copy + buffer->offset, region->bytes + buffer->offset, buffer->bytes);
    if (mremap(copy, region->size, region->size, MREMAP_MAYMOVE | MREMAP_FIXED, region->bytes) ==
        MAP_FAILED)
        munmap(copy, region->size);
}

void region_leave(struct region *region, bool keep_buffers)
{
    if (!region->bytes || region->left)
        return;
    if (region->device_fd >= 0) {
        vm_leave(region);
    } else {
        close(region->socket_fd);
        close(region->doorbell_fd);
    }
    region->left = true;
    if (keep_buffers)
        make_private(region);
}

void region_close(struct region *region)
{
    if (!region->bytes)
        return;
    LIST_EACH (buffer, &region->buffers, struct buffer, link)
        free(buffer);
    munmap(region->bytes, region->size);
    region->bytes = NULL;
}

void *region_alloc(struct region *region, size_t bytes)
{
    if (!region->bytes || bytes > region->size)
        return NULL;
    bytes = roundup(MAX(bytes, 1), NVME_PAGE_BYTES);
    size_t offset = REGION_BUFFERS_OFFSET;
    struct list *before = &region->buffers;
    LIST_EACH (buffer, &region->buffers, struct buffer, link) {
        if (buffer->offset - offset >= bytes)
            break;
        offset = buffer->offset + buffer->bytes;
        before = &buffer->link;
    }
    struct buffer *buffer = bytes <= region->size - offset ? malloc(sizeof(*buffer)) : NULL;
    if (!buffer)
        return NULL;
    *buffer = (struct buffer){.offset = offset, .bytes = bytes};
    list_link_between(before, &buffer->link, before->next);
    /* Or the target would have to find pages for it, in the middle of a read. */
    (void)madvise(region->bytes + offset, bytes, MADV_POPULATE_WRITE);
    return region->bytes + offset;
}

bool region_free(struct region *region, void *bytes)
{
    if (!region->bytes || (uintptr_t)bytes - (uintptr_t)region->bytes >= region->size)
        return false;
    LIST_EACH (buffer, &region->buffers, struct buffer, link) {
        if (region->bytes + buffer->offset == bytes) {
            list_remove(&buffer->link);
            free(buffer);
            break;
        }
    }
    return true;
}
