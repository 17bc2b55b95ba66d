#include "dpdk_app/backend/file/headroom.h"

#include <errno.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* XFS copies shared blocks in aligned runs of this size. */
#define ALLOCATION_BYTES ((int64_t)128 * KIB)
/* So that what others take from the filesystem is soon noticed. */
#define MAX_ALLOWANCE_BYTES ((int64_t)1024 * MIB)

struct headroom {
    struct list link;
    dev_t filesystem;
    _Atomic int64_t kept_bytes;
    /* These only grow. A write may start while the first is within the last. */
    _Atomic int64_t charged_bytes, settled_bytes, limit_bytes;
    atomic_uint generation,
        limit_generation; /* of `kept_bytes`; and the one that the limit is for */
    pthread_mutex_t measuring;
};

static struct list headrooms = {&headrooms, &headrooms};

struct headroom *headroom_of(dev_t filesystem)
{
    LIST_EACH (headroom, &headrooms, struct headroom, link) {
        if (headroom->filesystem == filesystem)
            return headroom;
    }
    struct headroom *headroom = malloc(sizeof(*headroom));
    if (headroom) {
        *headroom =
            (struct headroom){.filesystem = filesystem, .measuring = PTHREAD_MUTEX_INITIALIZER};
        list_append(&headrooms, &headroom->link);
    }
    return headroom;
}

void headroom_keep(struct headroom *headroom, uint64_t bytes)
{
    headroom->kept_bytes = (int64_t)bytes;
    headroom->generation++;
}

json_t *headrooms_describe(void)
{
    json_t *list = json_array();
    LIST_EACH (headroom, &headrooms, struct headroom, link) {
        if (headroom->kept_bytes)
            json_array_append_new(list, json_pack("{sI sI}", "filesystem",
                                                  (json_int_t)headroom->filesystem, "bytes",
                                                  (json_int_t)headroom->kept_bytes));
    }
    return list;
}

static int64_t cost_of(const struct backend_io *io)
{
    int64_t start = (int64_t)io->offset / ALLOCATION_BYTES * ALLOCATION_BYTES;
    return roundup((int64_t)io->offset + io->bytes, ALLOCATION_BYTES) - start;
}

bool headroom_charge(struct headroom *headroom, struct backend_io *io)
{
    bool allocates = io->operation == IO_WRITE || (io->operation == IO_ZERO && !io->deallocate);
    if (!allocates || !headroom->kept_bytes)
        return true;
    if (headroom->limit_generation != headroom->generation)
        return false;
    int64_t cost_bytes = cost_of(io);
    io->is_charged = atomic_fetch_add(&headroom->charged_bytes, cost_bytes) + cost_bytes <=
                     headroom->limit_bytes;
    if (!io->is_charged)
        headroom_settle(headroom, io);
    return io->is_charged;
}

void headroom_settle(struct headroom *headroom, const struct backend_io *io)
{
    headroom->settled_bytes += cost_of(io);
}

/* Whether the write would only replace blocks that are the file's alone. */
static bool overwrites(const struct backend_io *io, int fd)
{
    enum { EXTENTS = 256 };
    union {
        struct fiemap map;
        uint8_t bytes[sizeof(struct fiemap) + EXTENTS * sizeof(struct fiemap_extent)];
    } asked = {.bytes = {0}};
    asked.map.fm_start = io->offset;
    asked.map.fm_length = io->bytes;
    asked.map.fm_extent_count = EXTENTS;
    uint64_t end = io->offset + io->bytes, owned_end = io->offset;
    if (ioctl(fd, FS_IOC_FIEMAP, &asked) != 0) /* then nothing is shared either, as on tmpfs */
        return lseek(fd, (off_t)io->offset, SEEK_HOLE) >= (off_t)end;
    for (unsigned i = 0; i < asked.map.fm_mapped_extents; i++) {
        const struct fiemap_extent *extent = &asked.map.fm_extents[i];
        if (extent->fe_logical <= owned_end && !(extent->fe_flags & FIEMAP_EXTENT_SHARED))
            owned_end = extent->fe_logical + extent->fe_length;
    }
    return owned_end >= end;
}

/* What had settled before the filesystem was asked is in its answer. The rest may not be. */
static int measure(struct headroom *headroom, int fd)
{
    struct statvfs space;
    unsigned generation = headroom->generation;
    int64_t settled_bytes = headroom->settled_bytes;
    if (fstatvfs(fd, &space) != 0)
        return -errno;
    int64_t free_bytes = space.f_blocks ? (int64_t)(space.f_bavail * space.f_frsize) : INT64_MAX;
    headroom->limit_bytes =
        settled_bytes + MIN(free_bytes - headroom->kept_bytes, MAX_ALLOWANCE_BYTES);
    headroom->limit_generation = generation;
    return 0;
}

int headroom_ask(struct headroom *headroom, struct backend_io *io, int fd)
{
    pthread_mutex_lock(&headroom->measuring);
    int error = measure(headroom, fd);
    bool fits = !error && headroom_charge(headroom, io);
    /* The amount to keep changed meanwhile, which says nothing about this write. */
    while (!error && !fits && headroom->limit_generation != headroom->generation) {
        error = measure(headroom, fd);
        fits = !error && headroom_charge(headroom, io);
    }
    pthread_mutex_unlock(&headroom->measuring);
    return error ?: fits || overwrites(io, fd) ? 0 : -ENOSPC;
}
