/* A region's mapping. */
#include "initiator/lib/region.h"

#include <sys/mman.h>
#include <unistd.h>

bool region_map(struct region *region, int fd, size_t size)
{
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return false;
    *region = (struct region){bytes,           size,           .memory_fd = -1, .doorbell_fd = -1,
                              .socket_fd = -1, .device_fd = -1};
    return true;
}

void region_close(struct region *region)
{
    if (!region->bytes)
        return;
    if (region->device_fd >= 0) {
        vm_leave(region);
    } else {
        close(region->socket_fd);
        close(region->doorbell_fd);
    }
    if (region->memory_fd >= 0)
        close(region->memory_fd);
    if (!region->borrowed)
        munmap(region->bytes, region->size);
    region->bytes = NULL;
}
