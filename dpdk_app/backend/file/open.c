/* Opens a file or block device as a volume: alone, whole, and with O_DIRECT where that works. */
#include "dpdk_app/backend/file/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dpdk_app/backend/workers.h"
#include "dpdk_app/runtime/core.h"
#include "dpdk_app/runtime/log.h"

#define FAIL_ERRNO(what) FAIL(why, -errno, "cannot " what " %s: %s", path, strerror(errno))

static void file_close(struct volume *volume)
{
    struct file_state *file = volume->state;
    if (!volume->read_only && fdatasync(file->fd) != 0)
        log_line("cannot flush %s: %s", volume->path, strerror(errno));
    close(file->fd);
    free(file);
}

/* A new file's name must last as long as the writes that hosts flush to it. */
static bool sync_directory(const char *path)
{
    char copy[PATH_MAX];
    (void)snprintf(copy, sizeof(copy), "%s", path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = fd >= 0 && fsync(fd) == 0;
    if (fd >= 0)
        close(fd);
    return synced;
}

static bool settle_size(struct volume *volume, int fd, const struct statx *facts,
                        struct failure *why)
{
    const char *path = volume->path;
    uint64_t present_bytes = facts->stx_size;
    bool is_device = S_ISBLK(facts->stx_mode);
    if (is_device && ioctl(fd, BLKGETSIZE64, &present_bytes) != 0)
        return FAIL_ERRNO("measure");
    if (volume->bytes > present_bytes) {
        if (is_device || volume->read_only)
            return FAIL(why, -EINVAL, "%s has %" PRIu64 " bytes and cannot grow; remove size", path,
                        present_bytes);
        if (ftruncate(fd, (off_t)volume->bytes) != 0 || fsync(fd) != 0 || !sync_directory(path))
            return FAIL_ERRNO("grow");
        return true;
    }
    uint64_t block_bytes = UINT64_C(1) << volume->block_shift;
    if (!present_bytes || present_bytes % block_bytes)
        return FAIL(why, -EINVAL,
                    "%s has %" PRIu64 " bytes, not a whole number of blocks; set size to %" PRIu64
                    " to grow it",
                    path, present_bytes, (present_bytes / block_bytes + 1) * block_bytes);
    volume->bytes = present_bytes;
    return true;
}

static bool enable_direct_io(int fd, const struct statx *facts,
                             const struct volume_settings *settings)
{
    uint32_t alignment = 4 * KIB; /* enough for any disk, where the kernel does not say */
    if (facts->stx_mask & STATX_DIOALIGN)
        alignment = facts->stx_dio_offset_align;
    int flags = fcntl(fd, F_GETFL) & ~O_NONBLOCK;
    if (!settings->buffered && alignment && alignment <= settings->block_bytes &&
        fcntl(fd, F_SETFL, flags | O_DIRECT) == 0)
        return true;
    (void)fcntl(fd, F_SETFL, flags);
    return false;
}

/* The whole disk under a file or partition. */
static struct device *detect_device(const struct statx *facts)
{
    bool is_device = S_ISBLK(facts->stx_mode);
    char number[32], link[64], disk[PATH_MAX];
    (void)snprintf(number, sizeof(number), "%u:%u",
                   is_device ? facts->stx_rdev_major : facts->stx_dev_major,
                   is_device ? facts->stx_rdev_minor : facts->stx_dev_minor);
    (void)snprintf(link, sizeof(link), "/sys/dev/block/%s/partition", number);
    const char *upwards = access(link, F_OK) == 0 ? "/.." : "";
    (void)snprintf(link, sizeof(link), "/sys/dev/block/%s%s", number, upwards);
    return device_by_name(realpath(link, disk) ? basename(disk) : number);
}

static bool claim(struct volume *volume, struct file_state *file,
                  const struct volume_settings *settings, struct failure *why)
{
    const char *path = settings->path;
    struct statx facts;
    if (statx(file->fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_DIOALIGN, &facts) != 0)
        return FAIL_ERRNO("examine");
    if (!S_ISREG(facts.stx_mode) && !S_ISBLK(facts.stx_mode))
        return FAIL(why, -EINVAL, "%s is neither a file nor a block device", path);
    if (flock(file->fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return FAIL_ERRNO("lock");
        return FAIL(why, -EBUSY, "%s is in use by another target or volume; stop that first", path);
    }
    if (!settle_size(volume, file->fd, &facts, why))
        return false;
    file->direct = enable_direct_io(file->fd, &facts, settings);
    struct device *device = volume->device =
        settings->device ? device_by_name(settings->device) : detect_device(&facts);
    if (device && !device->workers)
        device->workers = workers_create(file_run_blocking);
    return (device && device->workers) || FAIL(why, -ENOMEM, "cannot start a worker for %s", path);
}

static bool open_path(struct file_state *file, const struct volume_settings *settings,
                      struct failure *why)
{
    const char *path = settings->path;
    /* O_NONBLOCK, lest a FIFO hang us. O_EXCL alone refuses a block device that is mounted. */
    int flags = O_CLOEXEC | O_NONBLOCK | O_EXCL | (settings->read_only ? O_RDONLY : O_RDWR);
    file->fd = open(path, flags);
    if (file->fd < 0 && errno == ENOENT && settings->bytes && !settings->read_only)
        file->fd = open(path, flags | O_CREAT, 0600);
    if (file->fd >= 0)
        return true;
    if (errno == EBUSY)
        return FAIL(why, -EBUSY, "%s is mounted or in use by another target; stop that first",
                    path);
    return FAIL_ERRNO("open");
}

unsigned file_block_bytes(const char *path)
{
    int bytes = 512, fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0) {
        (void)ioctl(fd, BLKSSZGET, &bytes);
        close(fd);
    }
    return bytes;
}

/* The next flush makes the new size durable; a sync here would hold up the control core. */
static bool file_make_room(struct volume *volume, uint64_t bytes, struct failure *why)
{
    struct file_state *file = volume->state;
    const char *path = volume->path;
    off_t present_bytes = lseek(file->fd, 0, SEEK_END);
    if (present_bytes < 0)
        return FAIL_ERRNO("measure");
    /* Only what an earlier call added, and no host has seen, is ever cut off. */
    if (file->extended_from_bytes < volume->bytes)
        file->extended_from_bytes = 0;
    uint64_t own_bytes = file->extended_from_bytes ?: (uint64_t)present_bytes;
    bytes = MAX(bytes, own_bytes);
    if (bytes != (uint64_t)present_bytes && ftruncate(file->fd, (off_t)bytes) != 0)
        return FAIL_ERRNO("grow");
    file->extended_from_bytes = bytes > own_bytes ? own_bytes : 0;
    return true;
}

bool file_open(struct volume *volume, const struct volume_settings *settings, struct failure *why)
{
    static const struct backend backend = {"file", file_submit, NULL, file_close, file_make_room};
    for (unsigned i = 0; i < core_count; i++) {
        int error = cores[i]->dispatcher.backends.uring.error;
        if (error)
            return FAIL(why, error, "the file backend needs io_uring, which is refused here: %s",
                        strerror(-error));
    }
    struct file_state *file = calloc(1, sizeof(*file));
    if (!file)
        return FAIL(why, -ENOMEM, "no memory for the volume");
    if (!open_path(file, settings, why) || !claim(volume, file, settings, why)) {
        if (file->fd >= 0)
            close(file->fd);
        free(file);
        return false;
    }
    volume->state = file;
    volume->backend = &backend;
    return true;
}
