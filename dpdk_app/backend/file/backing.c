#include "dpdk_app/backend/file/backing.h"

#include <ctype.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include "common/util.h"

enum { ATTRIBUTE_BYTES = 256 };

/* XFS_IOC_FSGEOMETRY_V1, of which only the UUID matters here. */
struct xfs_geometry {
    uint64_t before[8];
    uuid_t uuid;
    uint32_t after[8];
};

/* Text from a device or a user, as a name of a fixed length that is safe to store and show. */
static void name_by_digest(const char *kind, const char *text, char *name, size_t name_bytes)
{
    uuid_t digest;
    char digits[UUID_STR_LEN];
    uuid_generate_sha1(digest, *uuid_get_template("oid"), text, strlen(text));
    uuid_unparse_lower(digest, digits);
    (void)snprintf(name, name_bytes, "%s:%s", kind, digits);
}

/* Some filesystems make f_fsid from their UUID. The rest make it from a device number. */
static void name_filesystem(int fd, const struct statfs *system, char name[UUID_STR_LEN])
{
    struct xfs_geometry geometry = {0};
    unsigned type = (unsigned)system->f_type;
    if (type == XFS_SUPER_MAGIC && ioctl(fd, _IOR('X', 100, struct xfs_geometry), &geometry) == 0)
        uuid_unparse_lower(geometry.uuid, name);
    else if (type == EXT4_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC || type == TMPFS_MAGIC ||
             type == ZFS_MAGIC)
        (void)snprintf(name, UUID_STR_LEN, "%08x%08x", system->f_fsid.__val[0],
                       system->f_fsid.__val[1]);
    else
        (void)snprintf(name, UUID_STR_LEN, "type-%x", type);
}

static void describe_file(int fd, const char *path, char *name, size_t name_bytes)
{
    struct statfs system = {0};
    struct statx facts = {0};
    (void)fstatfs(fd, &system);
    (void)statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &facts);
    unsigned type = (unsigned)system.f_type;
    /* These number their files afresh at each mount. */
    if (type == FUSE_SUPER_MAGIC || type == MSDOS_SUPER_MAGIC || type == EXFAT_SUPER_MAGIC) {
        name_by_digest("path", path, name, name_bytes);
        return;
    }
    /* An inode's number is soon used again. Its generation is not, nor its time of birth. */
    long generation = 0;
    if (ioctl(fd, FS_IOC_GETVERSION, &generation) != 0 && type != TMPFS_MAGIC &&
        (facts.stx_mask & STATX_BTIME))
        generation = (long)(facts.stx_btime.tv_sec * NS_PER_SECOND + facts.stx_btime.tv_nsec);
    char filesystem[UUID_STR_LEN];
    name_filesystem(fd, &system, filesystem);
    (void)snprintf(name, name_bytes, "file:%s:%llu:%lu", filesystem, facts.stx_ino, generation);
}

bool backing_read_attribute(dev_t disk, const char *attribute, char *text, size_t text_bytes)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/%s", major(disk), minor(disk),
                   attribute);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : MAX(read(fd, text, text_bytes - 1), 0);
    if (fd >= 0)
        close(fd);
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    text[length] = '\0';
    return length > 0;
}

static bool describe_loop(dev_t disk, char *name, size_t name_bytes)
{
    char path[PATH_MAX], offset[32];
    if (!backing_read_attribute(disk, "loop/backing_file", path, sizeof(path)))
        return false;
    struct stat facts;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0 && fstat(fd, &facts) == 0 && S_ISREG(facts.st_mode))
        describe_file(fd, path, name, name_bytes);
    else
        name_by_digest("path", path, name, name_bytes);
    if (fd >= 0)
        close(fd);
    if (backing_read_attribute(disk, "loop/offset", offset, sizeof(offset)) &&
        strcmp(offset, "0") != 0)
        (void)snprintf(strchr(name, '\0'), name_bytes - strlen(name), "@%s", offset);
    return true;
}

static void describe_whole_disk(dev_t disk, const char *path, char *name, size_t name_bytes)
{
    static const struct {
        const char *attribute, *kind;
    } sources[] = {{"dm/uuid", "dm"},          {"dm/name", "dm"},       {"md/uuid", "md"},
                   {"wwid", "wwid"},           {"device/wwid", "wwid"}, {"serial", "serial"},
                   {"device/serial", "serial"}};
    char text[ATTRIBUTE_BYTES], place[PATH_MAX];
    for (size_t i = 0; i < ARRAY_LENGTH(sources); i++) {
        if (backing_read_attribute(disk, sources[i].attribute, text, sizeof(text))) {
            name_by_digest(sources[i].kind, text, name, name_bytes);
            return;
        }
    }
    if (describe_loop(disk, name, name_bytes))
        return;
    /* A disk that has no name of its own is known by where it is plugged in, or else by its path.
     */
    (void)snprintf(text, sizeof(text), "/sys/dev/block/%u:%u/device", major(disk), minor(disk));
    bool has_place = realpath(text, place) != NULL;
    name_by_digest(has_place ? "place" : "path", has_place ? place : path, name, name_bytes);
}

void backing_describe(int fd, const char *path, char *name, size_t name_bytes)
{
    struct stat facts;
    char start[32], whole[32], *rest;
    if (fstat(fd, &facts) != 0 || !S_ISBLK(facts.st_mode)) {
        describe_file(fd, path, name, name_bytes);
    } else if (backing_read_attribute(facts.st_rdev, "start", start, sizeof(start)) &&
               backing_read_attribute(facts.st_rdev, "../dev", whole, sizeof(whole))) {
        unsigned driver = strtoul(whole, &rest, 10);
        describe_whole_disk(makedev(driver, strtoul(rest + 1, NULL, 10)), path, name, name_bytes);
        (void)snprintf(strchr(name, '\0'), name_bytes - strlen(name), "+%s", start);
    } else {
        describe_whole_disk(facts.st_rdev, path, name, name_bytes);
    }
}

bool backing_sync_folder(const char *path)
{
    char whole[PATH_MAX];
    int fd = realpath(path, whole) ? open(dirname(whole), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    bool synced = fd >= 0 && fsync(fd) == 0;
    if (fd >= 0)
        close(fd);
    return synced;
}
