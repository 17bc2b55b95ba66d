/* The ram backend: anonymous memory, in transparent hugepages where the kernel has them. */
#include "dpdk_app/backend/ram.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "common/memory.h"
#include "dpdk_app/backend/copy.h"
#include "dpdk_app/runtime/core.h"

/* From here the fence costs less than taking the buffer out of its reader's cache, line by line. */
#define MIN_STREAMED_READ_BYTES (32 * KIB)

struct ram {
    uint8_t *bytes; /* one mapping, on a hugepage boundary */
    size_t mapped_bytes;
    pthread_t prefaulter;
    bool has_prefaulter;
    atomic_bool closing;
};

static _Atomic uint64_t promised_bytes; /* to all ram volumes */

void ram_transfer_at(const struct backend_io *io, uint8_t *place)
{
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

void ram_transfer(const struct backend_io *io)
{
    ram_transfer_at(io, ((struct ram *)io->volume->state)->bytes + io->offset);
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
    const struct ram *ram = argument;
    for (size_t done = 0; done < ram->mapped_bytes && !ram->closing; done += HUGE_PAGE_BYTES) {
        if (madvise(ram->bytes + done, MIN(HUGE_PAGE_BYTES, ram->mapped_bytes - done),
                    MADV_POPULATE_WRITE) != 0)
            break;
    }
    return NULL;
}

static void start_prefaulting(struct ram *ram)
{
    ram->closing = false;
    ram->has_prefaulter = pthread_create(&ram->prefaulter, NULL, prefault, ram) == 0;
}

static void stop_prefaulting(struct ram *ram)
{
    ram->closing = true;
    if (ram->has_prefaulter)
        pthread_join(ram->prefaulter, NULL);
}

void ram_close(struct volume *volume)
{
    struct ram *ram = volume->state;
    stop_prefaulting(ram);
    munmap(ram->bytes, ram->mapped_bytes);
    promised_bytes -= ram->mapped_bytes;
    free(ram);
}

static bool refuse_memory(struct failure *why)
{
    return FAIL(why, -ENOMEM, "no memory for the volume; lower size, or use the file backend");
}

static bool machine_has_memory(uint64_t more_bytes, struct failure *why)
{
    struct sysinfo machine;
    return sysinfo(&machine) != 0 ||
           promised_bytes + more_bytes <= (uint64_t)machine.totalram * machine.mem_unit ||
           FAIL(why, -ENOMEM,
                "ram volumes would need more memory than this machine has; "
                "lower size, or use the file backend");
}

struct move {
    struct ram *ram;
    uint8_t *place;
    size_t bytes;
};

/* Only page tables move. */
static void move_pages(void *argument)
{
    const struct move *move = argument;
    struct ram *ram = move->ram;
    if (mremap(ram->bytes, ram->mapped_bytes, move->bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
               move->place) == MAP_FAILED)
        return;
    promised_bytes += move->bytes - ram->mapped_bytes;
    ram->bytes = move->place;
    ram->mapped_bytes = move->bytes;
}

bool ram_extend(struct volume *volume, uint64_t bytes, struct failure *why)
{
    struct ram *ram = volume->state;
    if (bytes == ram->mapped_bytes)
        return true;
    if (bytes > ram->mapped_bytes && !machine_has_memory(bytes - ram->mapped_bytes, why))
        return false;
    struct move move = {ram, memory_reserve_huge(bytes), bytes};
    if (!move.place)
        return refuse_memory(why);
    stop_prefaulting(ram);
    cores_pause_for(move_pages, &move);
    start_prefaulting(ram);
    return ram->mapped_bytes == bytes || refuse_memory(why);
}

bool ram_attach(struct volume *volume, const struct volume_settings *settings, struct failure *why)
{
    static const struct backend backend = {"ram", ram_submit, ram_locate, ram_close, ram_extend};
    if (!machine_has_memory(settings->bytes, why))
        return false;
    struct ram *ram = calloc(1, sizeof(*ram));
    if (!ram || !(ram->bytes = memory_reserve_huge(settings->bytes))) {
        free(ram);
        return refuse_memory(why);
    }
    ram->mapped_bytes = settings->bytes;
    promised_bytes += ram->mapped_bytes;
    start_prefaulting(ram);
    volume->state = ram;
    volume->backend = &backend;
    volume->traits.discard_zeroes = true;
    return true;
}

const struct driver ram_driver = {ram_attach};
