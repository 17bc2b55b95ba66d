/* Opens a file or block device as a volume: alone, whole, and with O_DIRECT where that works. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "dpdk_app/backend/file/backing.h"
#include "dpdk_app/backend/file/file.h"
#include "dpdk_app/backend/file/headroom.h"
#include "dpdk_app/backend/workers.h"

#define FAIL_ERRNO(what) FAIL(why, -errno, "cannot " what " %s: %s", path, strerror(errno))

/* From Linux 6.14, and so not in older headers. */
enum { STATX_READ_ALIGN = 0x20000, READ_ALIGN_OFFSET = 0xb4 };

static void release(struct file_state *file)
{
    if (file->fd != file->locked_fd)
        close(file->fd);
    if (file->locked_fd >= 0)
        close(file->locked_fd);
    free(file);
}

static void close_volume(struct volume *volume)
{
    release(volume->state);
}

/* ---- Space ---- */

static bool grow(struct file_state *file, const char *path, uint64_t from_bytes, uint64_t bytes,
                 struct failure *why)
{
    if (file->traits.reserved && TEMP_FAILURE_RETRY(fallocate(file->fd, 0, (off_t)from_bytes,
                                                              (off_t)(bytes - from_bytes))) != 0) {
        int error = errno;
        (void)!ftruncate(file->fd, (off_t)from_bytes); /* it may have got part of the way */
        if (error != EOPNOTSUPP)
            return FAIL(why, -error,
                        "cannot reserve %" PRIu64
                        " bytes for %s: %s; free some space, lower size, or set thin = true",
                        bytes, path, strerror(error));
        file->traits.reserved = false;
    }
    return (ftruncate(file->fd, (off_t)bytes) == 0 && fsync(file->fd) == 0) || FAIL_ERRNO("grow");
}

/* A copy may have holes. Data that is there is served, even if they cannot be filled. */
static void reserve_again(struct file_state *file, uint64_t bytes)
{
    if (file->traits.reserved && file->allocated_bytes < bytes)
        file->traits.reserved = TEMP_FAILURE_RETRY(fallocate(file->fd, 0, 0, (off_t)bytes)) == 0;
}

static bool settle_size(struct file_state *file, struct volume_settings *settings,
                        uint64_t present_bytes, struct failure *why)
{
    const char *path = settings->path;
    uint64_t block_bytes = settings->block_bytes;
    if (block_bytes > 4096 || settings->bytes % block_bytes)
        return FAIL(why, -EINVAL,
                    "%s has blocks of %" PRIu64 " bytes; set block_size, or remove size", path,
                    block_bytes);
    if (settings->bytes > present_bytes && !settings->may_grow)
        return FAIL(why, -ESTALE, "%s has been cut short", path);
    if (settings->bytes > present_bytes && (file->is_device || settings->read_only))
        return FAIL(why, -EINVAL, "%s has %" PRIu64 " bytes and cannot grow; remove size", path,
                    present_bytes);
    if (settings->bytes <= present_bytes && (!present_bytes || present_bytes % block_bytes))
        return FAIL(why, -EINVAL,
                    "%s has %" PRIu64 " bytes, not a whole number of blocks; set size to %" PRIu64
                    " to grow it",
                    path, present_bytes, (present_bytes / block_bytes + 1) * block_bytes);
    reserve_again(file, present_bytes);
    settings->bytes = MAX(settings->bytes, present_bytes);
    return settings->bytes == present_bytes ||
           grow(file, path, present_bytes, settings->bytes, why);
}

static bool extend(struct volume *volume, uint64_t bytes, struct failure *why)
{
    struct file_state *file = volume->state;
    const char *path = volume->path;
    off_t end = lseek(file->fd, 0, SEEK_END);
    if (end < 0)
        return FAIL_ERRNO("measure");
    uint64_t present_bytes = end;
    if (present_bytes < volume->bytes)
        return FAIL(why, -ESTALE, "%s has been cut short", path);
    /* Only what an earlier call added, and no host has seen, is ever cut off. */
    if (file->extended_from_bytes < volume->bytes)
        file->extended_from_bytes = 0;
    uint64_t own_bytes = file->extended_from_bytes ?: present_bytes;
    bytes = MAX(bytes, own_bytes);
    if (bytes < present_bytes && ftruncate(file->fd, (off_t)bytes) != 0)
        return FAIL_ERRNO("shorten");
    if (bytes > present_bytes && !grow(file, path, present_bytes, bytes, why))
        return false;
    if (own_bytes > volume->bytes) {
        file->allocated_bytes = 0;
        reserve_again(file, bytes);
    }
    file->extended_from_bytes = bytes > own_bytes ? own_bytes : 0;
    return true;
}

/* ---- What it is ---- */

static void describe_device(struct file_state *file, dev_t disk)
{
    char cache[32];
    if (!backing_read_attribute(disk, "queue/write_cache", cache, sizeof(cache)))
        backing_read_attribute(disk, "../queue/write_cache", cache, sizeof(cache));
    file->has_cache = !file->traits.direct || strcmp(cache, "write through") != 0;
    file->syncs_own_write = file->traits.direct;
    (void)ioctl(file->fd, BLKPBSZGET, &file->traits.physical_bytes);
    file->traits.atomic_physical = file->traits.direct;
    file->routes[IO_READ] = file->routes[IO_WRITE] = file->traits.direct ? BY_AIO : THROUGH_CACHE;
}

static enum route choose_route(unsigned type, bool direct, enum io_operation operation)
{
    if (type == TMPFS_MAGIC)
        return ON_CORE;
    if (direct)
        return type == ZFS_MAGIC ? BY_WORKERS : BY_AIO;
    /* These write into the cache, and do not wait for the disk. */
    bool writes_back =
        type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC;
    return operation == IO_READ || writes_back ? THROUGH_CACHE : BY_WORKERS;
}

static void describe_file(struct file_state *file, const struct statx *facts)
{
    struct statfs system = {0};
    (void)fstatfs(file->fd, &system);
    unsigned type = (unsigned)system.f_type;
    bool journals = type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC;
    bool copies_on_write = type == BTRFS_SUPER_MAGIC || type == ZFS_MAGIC;
    file->traits.is_file = true;
    file->routes[IO_READ] = choose_route(type, file->traits.direct, IO_READ);
    file->routes[IO_WRITE] = choose_route(type, file->traits.direct, IO_WRITE);
    file->has_cache = type != TMPFS_MAGIC;
    file->syncs_own_write = file->traits.direct && (journals || type == BTRFS_SUPER_MAGIC);
    file->zeroes_in_place = type == EXT4_SUPER_MAGIC;
    file->allocated_bytes = facts->stx_blocks * 512;
    file->traits.physical_bytes = MIN(facts->stx_blksize, 4 * KIB);
    file->traits.reserved = file->reserves && !copies_on_write;
    file->traits.thin = !file->reserves;
    file->traits.discard_zeroes = !file->traits.reserved && !file->traits.keeps_blocks &&
                                  (journals || copies_on_write || type == TMPFS_MAGIC);
}

/* The whole disk under a file or partition. */
static void name_device(struct file_state *file, dev_t number)
{
    char link[64], disk[PATH_MAX];
    bool is_part = backing_read_attribute(number, "partition", link, sizeof(link));
    (void)snprintf(link, sizeof(link), "/sys/dev/block/%u:%u%s", major(number), minor(number),
                   is_part ? "/.." : "");
    (void)snprintf(file->device, sizeof(file->device), "%.63s",
                   basename(realpath(link, disk) ?: link));
}

static bool enable_direct_io(int fd, const struct statx *facts,
                             const struct volume_settings *settings)
{
    uint32_t alignment = 4 * KIB; /* enough for any disk, where the kernel does not say */
    if (facts->stx_mask & STATX_DIOALIGN)
        alignment = facts->stx_dio_offset_align;
    /* For a file that shares blocks, XFS asks more of writes, but takes any through its cache. */
    if (alignment && (facts->stx_mask & STATX_READ_ALIGN))
        memcpy(&alignment, (const uint8_t *)facts + READ_ALIGN_OFFSET, sizeof(alignment));
    int flags = fcntl(fd, F_GETFL) & ~O_NONBLOCK;
    if (!settings->buffered && alignment && alignment <= settings->block_bytes &&
        fcntl(fd, F_SETFL, flags | O_DIRECT) == 0)
        return true;
    (void)fcntl(fd, F_SETFL, flags);
    return false;
}

/* ---- Opening ---- */

/* O_EXCL guards a block device, on which udev takes locks of its own. */
static bool lock(const struct file_state *file, int kind, const char *path, struct failure *why)
{
    if (file->is_device || flock(file->locked_fd, kind | LOCK_NB) == 0)
        return true;
    if (errno != EWOULDBLOCK)
        return FAIL_ERRNO("lock");
    return FAIL(why, -EBUSY, "%s is in use by another target or volume; stop that first", path);
}

static bool identify(struct file_state *file, struct volume_settings *settings, struct failure *why)
{
    char *backing = file->traits.backing;
    backing_describe(file->fd, settings->path, backing, BACKING_BYTES);
    if (uuid_is_null(settings->uuid))
        uuid_generate_sha1(settings->uuid, *uuid_get_template("oid"), backing, strlen(backing));
    return !settings->backing || strcmp(settings->backing, backing) == 0 ||
           FAIL(why, -ESTALE, "%s is not the file or disk that was served before", settings->path);
}

static bool take_over(struct file_state *file, struct volume_settings *settings,
                      struct failure *why)
{
    const char *path = settings->path;
    struct statx facts;
    if (statx(file->fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_DIOALIGN | STATX_READ_ALIGN,
              &facts) != 0)
        return FAIL_ERRNO("examine");
    file->is_device = S_ISBLK(facts.stx_mode);
    if (!S_ISREG(facts.stx_mode) && !file->is_device)
        return FAIL(why, -EINVAL, "%s is neither a file nor a block device", path);
    if (!lock(file, settings->read_only ? LOCK_SH : LOCK_EX, path, why) ||
        !identify(file, settings, why))
        return false;
    uint64_t present_bytes = facts.stx_size;
    file->sector_bytes = 512;
    if (file->is_device && (ioctl(file->fd, BLKGETSIZE64, &present_bytes) != 0 ||
                            ioctl(file->fd, BLKSSZGET, &file->sector_bytes) != 0))
        return FAIL_ERRNO("measure");
    settings->block_bytes = settings->block_bytes ?: file->sector_bytes;
    file->traits.direct = enable_direct_io(file->fd, &facts, settings);
    file->traits.keeps_blocks = settings->keeps_blocks;
    dev_t number = file->is_device ? makedev(facts.stx_rdev_major, facts.stx_rdev_minor)
                                   : makedev(facts.stx_dev_major, facts.stx_dev_minor);
    name_device(file, file->filesystem = number);
    if (file->is_device)
        describe_device(file, number);
    else
        describe_file(file, &facts);
    /* Hosts may take what they read now to be durable, although a killed target had cached it. */
    return settle_size(file, settings, present_bytes, why) &&
           (settings->read_only || settings->write_cache || fdatasync(file->fd) == 0 ||
            FAIL_ERRNO("sync"));
}

static bool open_path(struct file_state *file, const struct volume_settings *settings, bool *made,
                      struct failure *why)
{
    const char *path = settings->path;
    /* O_NONBLOCK, lest a FIFO hang us. O_EXCL alone refuses a block device that is mounted. */
    int flags = O_CLOEXEC | O_NONBLOCK | O_EXCL | (settings->read_only ? O_RDONLY : O_RDWR);
    int fd = open(path, flags);
    if (fd < 0 && errno == ENOENT && settings->may_create && settings->bytes &&
        !settings->read_only)
        *made = (fd = open(path, flags | O_CREAT, 0600)) >= 0;
    file->fd = file->locked_fd = fd;
    file->reserves =
        settings->reserve == RESERVE_ALWAYS || (settings->reserve == RESERVE_IF_NEW && *made);
    if (fd >= 0)
        return !*made || backing_sync_folder(path) || FAIL_ERRNO("sync the folder of");
    if (errno == EBUSY)
        return FAIL(why, -EBUSY, "%s is mounted or in use by another target; stop that first",
                    path);
    return FAIL_ERRNO("open");
}

static bool load(struct volume_settings *settings, struct failure *why)
{
    struct file_state *file = settings->loaded = calloc(1, sizeof(*file));
    if (!file)
        return FAIL(why, -ENOMEM, "no memory for the volume");
    bool made = false;
    if (open_path(file, settings, &made, why) && take_over(file, settings, why))
        return true;
    if (made)
        (void)unlink(settings->path);
    release(file);
    return false;
}

static bool allow_writes(struct volume *volume, struct failure *why)
{
    struct file_state *file = volume->state;
    const char *path = volume->path;
    char same[32];
    (void)snprintf(same, sizeof(same), "/proc/self/fd/%d", file->fd);
    int fd = open(same, O_RDWR | O_CLOEXEC | (file->traits.direct ? O_DIRECT : 0));
    if (fd < 0)
        return FAIL_ERRNO("write to");
    if (!lock(file, LOCK_EX, path, why)) {
        (void)lock(file, LOCK_SH, path, &(struct failure){0}); /* trying gave that up */
        close(fd);
        return false;
    }
    file->fd = fd;
    return true;
}

static bool attach(struct volume *volume, const struct volume_settings *settings,
                   struct failure *why)
{
    static const struct backend backend = {"file",       file_submit,   NULL,
                                           close_volume, extend,        allow_writes,
                                           file_examine, file_map_data, .takes_scattered = true};
    struct file_state *file = volume->state = settings->loaded;
    volume->backend = &backend;
    volume->traits = file->traits;
    volume->health.latest.allocated_bytes = file->allocated_bytes;
    struct device *device = volume->device = device_by_name(settings->device ?: file->device);
    if (device && !device->workers)
        device->workers = workers_create(file_run_blocking, file_resume);
    file_init_lines(file);
    file->headroom = file->traits.thin ? headroom_of(file->filesystem) : NULL;
    bool started = device && device->workers && (file->headroom || !file->traits.thin);
    for (unsigned i = 0; started && i < core_count; i++)
        started = submitters_start(&backend_cores[i]->submitters);
    return started || FAIL(why, -ENOMEM, "cannot start a thread for %s", settings->path);
}

const struct driver file_driver = {attach, load};
