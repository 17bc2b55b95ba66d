/* A region's mapping, and the buffers that the application takes from it. */
#include "initiator/lib/region.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

struct buffer {
    struct list link;
    size_t offset, bytes;
};

bool region_open(struct region *region, const int descriptors[GRANT_DESCRIPTORS], size_t size,
                 struct failure *why)
{
    void *bytes =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptors[GRANT_REGION], 0);
    close(descriptors[GRANT_REGION]);
    if (bytes == MAP_FAILED) {
        close(descriptors[GRANT_DOORBELL]);
        close(descriptors[GRANT_SOCKET]);
        return FAIL(why, -ENOMEM, "no room to map a region of %zu bytes", size);
    }
    *region = (struct region){bytes, size, descriptors[GRANT_DOORBELL], descriptors[GRANT_SOCKET]};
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
    if (!region->bytes || region->socket_fd < 0)
        return;
    close(region->socket_fd);
    close(region->doorbell_fd);
    region->socket_fd = region->doorbell_fd = -1;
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

bool region_check_socket(struct region *region, struct failure *why)
{
    char bytes[64];
    ssize_t count;
    while ((count = recv(region->socket_fd, bytes, sizeof(bytes), MSG_DONTWAIT)) == sizeof(bytes))
        continue;
    return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR)) ||
           FAIL(why, -ECONNRESET, "the connection to the target was lost: it ended the session");
}
