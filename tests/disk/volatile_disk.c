/*
 * A FUSE file system whose one file, "image", is a disk with a volatile cache. Only a sync makes
 * data outlast a power cut. A test controls it by setting extended attributes on the top folder:
 *
 *   user.power_cut                            forgets what was not synced
 *   user.{read,write,allocate,sync}.error     that operation's errno from now on, or 0
 *   user.{read,write,allocate,sync}.once      an errno for the next such operation alone
 *   user.{read,write,allocate,sync}.stall     1 holds that operation up, and 0 lets it go on
 *   user.report.stall                         the same, for the answer to a sync that has failed
 *
 * Reading user.stalled gives the number of operations that are held up.
 */
#define FUSE_USE_VERSION 31
#include <errno.h>
#include <fuse.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>

enum { CHUNK_BYTES = 64 << 10 };
enum operation { READ, WRITE, ALLOCATE, SYNC, REPORT, OPERATION_COUNT };

static const char *const operation_names[] = {"read", "write", "allocate", "sync", "report"};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t bytes;
    char *cache, *medium;
    bool *is_dirty; /* by chunk, so that a large disk syncs quickly */
    int errors[OPERATION_COUNT], single_errors[OPERATION_COUNT], stalls[OPERATION_COUNT];
    int stalled_count;
} disk = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* Takes the lock, and returns the negative errno that the operation is to have, or 0. */
static int begin(enum operation operation)
{
    pthread_mutex_lock(&disk.lock);
    disk.stalled_count++;
    while (disk.stalls[operation])
        pthread_cond_wait(&disk.changed, &disk.lock);
    disk.stalled_count--;
    int error = disk.single_errors[operation] ?: disk.errors[operation];
    disk.single_errors[operation] = 0;
    return -error;
}

static int end(int result)
{
    pthread_mutex_unlock(&disk.lock);
    return result;
}

static size_t bytes_within(size_t bytes, off_t offset)
{
    return (size_t)offset < disk.bytes ? MIN(bytes, disk.bytes - offset) : 0;
}

static char *dirtied(size_t bytes, off_t offset)
{
    for (size_t chunk = offset / CHUNK_BYTES; chunk * CHUNK_BYTES < offset + bytes; chunk++)
        disk.is_dirty[chunk] = true;
    return disk.cache + offset;
}

static void copy_dirty(char *to, const char *from)
{
    for (size_t at = 0; at < disk.bytes; at += CHUNK_BYTES) {
        if (disk.is_dirty[at / CHUNK_BYTES])
            memcpy(to + at, from + at, bytes_within(CHUNK_BYTES, (off_t)at));
        disk.is_dirty[at / CHUNK_BYTES] = false;
    }
}

/* As in Linux, what a sync fails to store is gone, and the next sync knows nothing of it. */
static int sync_range(size_t bytes, off_t offset)
{
    int error = begin(SYNC);
    if (error)
        copy_dirty(disk.cache, disk.medium);
    else if (bytes == disk.bytes)
        copy_dirty(disk.medium, disk.cache);
    else
        memcpy(disk.medium + offset, disk.cache + offset, bytes);
    if (end(error))
        (void)end(begin(REPORT));
    return error;
}

static int disk_getattr(const char *path, struct stat *facts, struct fuse_file_info *file)
{
    (void)file;
    if (strcmp(path, "/") == 0)
        *facts = (struct stat){.st_mode = S_IFDIR | 0700, .st_nlink = 2};
    else if (strcmp(path, "/image") == 0)
        *facts =
            (struct stat){.st_mode = S_IFREG | 0600, .st_nlink = 1, .st_size = (off_t)disk.bytes};
    else
        return -ENOENT;
    return 0;
}

static int disk_read(const char *path, char *buffer, size_t bytes, off_t offset,
                     struct fuse_file_info *file)
{
    (void)path;
    (void)file;
    bytes = bytes_within(bytes, offset);
    int error = begin(READ);
    if (!error && bytes)
        memcpy(buffer, disk.cache + offset, bytes);
    return end(error ?: (int)bytes);
}

static int disk_write(const char *path, const char *buffer, size_t bytes, off_t offset,
                      struct fuse_file_info *file)
{
    (void)path;
    if (bytes_within(bytes, offset) != bytes)
        return -EFBIG;
    int error = begin(WRITE);
    if (!error)
        memcpy(dirtied(bytes, offset), buffer, bytes);
    /* The kernel sends no sync after an asynchronous direct write, only this flag. */
    if (!end(error) && (file->flags & O_DSYNC) && (file->flags & O_DIRECT))
        error = sync_range(bytes, offset);
    return error ?: (int)bytes;
}

static int disk_fallocate(const char *path, int mode, off_t offset, off_t bytes,
                          struct fuse_file_info *file)
{
    (void)path;
    (void)file;
    if (bytes_within(bytes, offset) != (size_t)bytes)
        return -EFBIG;
    int error = begin(ALLOCATE);
    if (!error && (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)))
        memset(dirtied(bytes, offset), 0, bytes);
    return end(error);
}

static int disk_fsync(const char *path, int data_only, struct fuse_file_info *file)
{
    (void)path;
    (void)data_only;
    (void)file;
    return sync_range(disk.bytes, 0);
}

static int *setting_named(const char *name)
{
    char operation[16], kind[16];
    if (sscanf(name, "user.%15[a-z].%15s", operation, kind) != 2)
        return NULL;
    int *settings = strcmp(kind, "error") == 0   ? disk.errors
                    : strcmp(kind, "once") == 0  ? disk.single_errors
                    : strcmp(kind, "stall") == 0 ? disk.stalls
                                                 : NULL;
    for (int i = 0; settings && i < OPERATION_COUNT; i++) {
        if (strcmp(operation, operation_names[i]) == 0)
            return &settings[i];
    }
    return NULL;
}

static int disk_setxattr(const char *path, const char *name, const char *value, size_t bytes,
                         int flags)
{
    (void)path;
    (void)flags;
    pthread_mutex_lock(&disk.lock);
    if (strcmp(name, "user.power_cut") == 0) {
        copy_dirty(disk.cache, disk.medium);
        return end(0);
    }
    int *setting = setting_named(name);
    if (!setting || bytes != sizeof(*setting))
        return end(-EINVAL);
    memcpy(setting, value, bytes);
    pthread_cond_broadcast(&disk.changed);
    return end(0);
}

static int disk_getxattr(const char *path, const char *name, char *value, size_t bytes)
{
    (void)path;
    if (strcmp(name, "user.stalled") != 0)
        return -ENODATA;
    pthread_mutex_lock(&disk.lock);
    memcpy(value, &disk.stalled_count, MIN(bytes, sizeof(disk.stalled_count)));
    return end(sizeof(disk.stalled_count));
}

int main(int argc, char **argv)
{
    static const struct fuse_operations operations = {.getattr = disk_getattr,
                                                      .read = disk_read,
                                                      .write = disk_write,
                                                      .fallocate = disk_fallocate,
                                                      .fsync = disk_fsync,
                                                      .setxattr = disk_setxattr,
                                                      .getxattr = disk_getxattr};
    disk.bytes = argc == 3 ? strtoull(argv[2], NULL, 10) : 0;
    if (!disk.bytes || !(disk.cache = calloc(2, disk.bytes)) ||
        !(disk.is_dirty = calloc(howmany(disk.bytes, CHUNK_BYTES), sizeof(bool)))) {
        (void)fputs("usage: volatile-disk FOLDER BYTES\n", stderr);
        return 2;
    }
    disk.medium = disk.cache + disk.bytes;
    (void)prctl(PR_SET_PDEATHSIG, SIGTERM);
    /* Stalled operations each hold a thread, and the call that frees them needs one more. */
    char *arguments[] = {argv[0], "-f", "-o", "max_threads=256,max_idle_threads=256", argv[1]};
    return fuse_main(sizeof(arguments) / sizeof(*arguments), arguments, &operations, NULL);
}
