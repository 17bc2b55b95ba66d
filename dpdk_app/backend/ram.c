/* The ram backend: anonymous memory, in transparent hugepages where the kernel has them. */
#include "dpdk_app/backend/ram.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include "dpdk_app/backend/copy.h"

#define HUGE_PAGE_BYTES ((size_t)2 * MIB)
/* From here the fence costs less than taking the buffer out of its reader's cache, line by line. */
#define MIN_STREAMED_READ_BYTES (32 * KIB)

struct ram {
    uint8_t *bytes; /* within the mapping, on a hugepage boundary */
    void *mapping;
    size_t mapping_bytes;
    pthread_t prefaulter;
    atomic_bool closing;
};

static uint64_t promised_bytes; /* to all ram volumes */

void ram_transfer(const struct backend_io *io)
{
    uint8_t *place = ((struct ram *)io->volume->state)->bytes + io->offset;
    if (io->operation == IO_WRITE) {
        stream_copy(place, io->buffer, io->bytes);
        if (io->volume->lock.needed) /* or only this core reads the volume */
            stream_copy_fence();
    } else if (io->operation == IO_READ && io->bytes >= MIN_STREAMED_READ_BYTES) {
        stream_copy(io->buffer, place, io->bytes);
        stream_copy_fence();
    } else if (io->operation == IO_READ) {
        copy_fetching(io->buffer, place, io->bytes, io->next_source);
    } else if (io->operation != IO_FLUSH) {
        memset(place, 0, io->bytes);
    }
}

static void ram_submit(struct backend_io *io, struct backend_core *core)
{
    (void)core;
    ram_transfer(io);
    io->done(io, 0);
}

static const uint8_t *ram_locate(const struct volume *volume, uint64_t offset)
{
    return ((const struct ram *)volume->state)->bytes + offset;
}

/* A page fault would stall a polling core, and taking them all up front would delay start-up. */
static void *prefault(void *argument)
{
    const struct volume *volume = argument;
    struct ram *ram = volume->state;
    for (uint64_t done = 0; done < volume->bytes && !ram->closing; done += HUGE_PAGE_BYTES) {
        if (madvise(ram->bytes + done, MIN(HUGE_PAGE_BYTES, volume->bytes - done),
                    MADV_POPULATE_WRITE) != 0)
            break;
    }
    return NULL;
}

void ram_close(struct volume *volume)
{
    struct ram *ram = volume->state;
    ram->closing = true;
    pthread_join(ram->prefaulter, NULL);
    munmap(ram->mapping, ram->mapping_bytes);
    promised_bytes -= volume->bytes;
    free(ram);
}

static bool map_and_prefault(struct volume *volume, struct ram *ram)
{
    ram->mapping_bytes = volume->bytes + HUGE_PAGE_BYTES;
    ram->mapping =
        mmap(NULL, ram->mapping_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (ram->mapping == MAP_FAILED)
        return false;
    ram->bytes = (uint8_t *)ram->mapping + -(uintptr_t)ram->mapping % HUGE_PAGE_BYTES;
    (void)madvise(ram->mapping, ram->mapping_bytes, MADV_HUGEPAGE);
    (void)madvise(ram->mapping, ram->mapping_bytes, MADV_DONTDUMP);
    volume->state = ram;
    if (pthread_create(&ram->prefaulter, NULL, prefault, volume) == 0)
        return true;
    munmap(ram->mapping, ram->mapping_bytes);
    return false;
}

bool ram_open(struct volume *volume, const struct volume_settings *settings, struct failure *why)
{
    static const struct backend backend = {"ram", ram_submit, ram_locate, ram_close};
    struct sysinfo machine;
    if (sysinfo(&machine) == 0 &&
        promised_bytes + settings->bytes > (uint64_t)machine.totalram * machine.mem_unit)
        return FAIL(why, -ENOMEM,
                    "ram volumes would need more memory than this machine has; "
                    "lower size, or use the file backend");
    struct ram *ram = calloc(1, sizeof(*ram));
    if (!ram || !map_and_prefault(volume, ram)) {
        free(ram);
        return FAIL(why, -ENOMEM, "no memory for the volume; lower size, or use the file backend");
    }
    promised_bytes += volume->bytes;
    volume->backend = &backend;
    return true;
}
