/* Looks at what has become of an open file or device. */
#include <errno.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "dpdk_app/backend/dirty_map.h"
#include "dpdk_app/backend/file/file.h"

enum condition file_check_presence(const struct volume *volume, struct stat *facts)
{
    struct file_state *file = volume->state;
    uint64_t served_bytes = volume->bytes; /* first: the file grows before this does */
    struct stat named;
    if (fstat(file->fd, facts) != 0)
        return errno == ESTALE || errno == ENOTCONN ? CONDITION_GONE : CONDITION_FAILING;
    if ((uint64_t)facts->st_size < served_bytes)
        file->cut_short = true;
    if (file->cut_short)
        return CONDITION_CUT_SHORT;
    if (stat(volume->path, &named) != 0)
        return errno == ENOENT || errno == ENOTDIR ? CONDITION_GONE : CONDITION_FAILING;
    return named.st_dev == facts->st_dev && named.st_ino == facts->st_ino ? CONDITION_HEALTHY
                                                                          : CONDITION_REPLACED;
}

/* A device's data stays where it is whatever becomes of its name, which udev may remake. */
static bool examine_device(const struct volume *volume, struct findings *findings)
{
    struct file_state *file = volume->state;
    uint64_t served_bytes = volume->bytes;
    int read_only = false;
    if (ioctl(file->fd, BLKGETSIZE64, &findings->present_bytes) != 0 || !findings->present_bytes)
        findings->condition = CONDITION_GONE;
    else if (file->cut_short || findings->present_bytes < served_bytes)
        findings->condition = CONDITION_CUT_SHORT;
    file->cut_short = findings->condition == CONDITION_CUT_SHORT;
    return ioctl(file->fd, BLKROGET, &read_only) == 0 && read_only;
}

static bool examine_file(const struct volume *volume, struct findings *findings)
{
    const struct file_state *file = volume->state;
    struct stat facts = {0};
    struct statvfs system;
    findings->condition = file_check_presence(volume, &facts);
    findings->present_bytes = facts.st_size;
    findings->allocated_bytes = facts.st_blocks * 512;
    return fstatvfs(file->fd, &system) == 0 && (system.f_flag & ST_RDONLY);
}

void file_examine(const struct volume *volume, struct findings *findings)
{
    const struct file_state *file = volume->state;
    bool read_only = (file->is_device ? examine_device : examine_file)(volume, findings);
    findings->reserved = file->traits.reserved;
    if (read_only && !volume->read_only)
        findings->condition = MAX(findings->condition, CONDITION_READ_ONLY);
    if (file->flush_error)
        findings->condition = MAX(findings->condition, CONDITION_LOST_WRITES);
}

void file_map_data(const struct volume *volume, struct dirty_map *map)
{
    const struct file_state *file = volume->state;
    for (off_t start, end = 0; (uint64_t)end < volume->bytes;) {
        if ((start = lseek(file->fd, end, SEEK_DATA)) < 0 && errno == ENXIO)
            return;
        /* A failure leaves the rest unknown, and so it is copied. */
        off_t hole = start < 0 ? -1 : lseek(file->fd, start, SEEK_HOLE);
        start = MAX(start, end);
        end = hole < 0 ? (off_t)volume->bytes : MAX(hole, start + 1);
        dirty_map_mark(map, start, end - start);
    }
}
