#include "initiator/adapters/hdf5/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TIMEOUT_S = 86400 };

struct settings {
    bool coalescing;
    uint32_t timeout_ms;
};

static unsigned fork_count;

static void count_fork(void)
{
    fork_count++;
}

__attribute__((constructor)) static void watch_forks(void)
{
    (void)pthread_atfork(NULL, NULL, count_fork);
}

/* A child shares its parent's connection and buffers, and must touch neither. */
static bool check_process(struct file *file)
{
    return file->fork_count == fork_count ||
           FAIL(&file->volume.why, -EBADF, "the file was opened before a fork; open it again");
}

static bool parse_setting(const char *word, struct settings *settings)
{
    static const char timeout[] = "timeout=";
    if (strncasecmp(word, timeout, strlen(timeout)) == 0) {
        char *end;
        unsigned long seconds = strtoul(word + strlen(timeout), &end, 10);
        settings->timeout_ms = (uint32_t)seconds * 1000;
        return !*end && seconds >= 1 && seconds <= MAX_TIMEOUT_S;
    }
    settings->coalescing = !strcasecmp(word, "coalescing=on");
    return settings->coalescing || !strcasecmp(word, "coalescing=off");
}

static bool parse_settings(char *text, struct settings *settings, struct failure *why)
{
    *settings = (struct settings){.coalescing = true};
    for (const char *word; (word = strsep(&text, " ,;"));) {
        if (*word && !parse_setting(word, settings))
            return FAIL(why, -EINVAL,
                        "the driver's settings are coalescing=on|off and timeout=SECONDS, not %s",
                        word);
    }
    return true;
}

static bool check_flags(struct volume *volume, int flags)
{
    if (!volume->header.file_bytes && !(flags & O_CREAT))
        return FAIL(&volume->why, -ENOENT, "the volume holds no HDF5 file");
    if (volume->header.file_bytes && flags & O_EXCL)
        return FAIL(&volume->why, -EEXIST, "the volume holds an HDF5 file already");
    return true;
}

bool file_open(struct file *file, const char *url, int flags, char *settings_text)
{
    struct volume *volume = &file->volume;
    struct settings settings;
    *file = (struct file){.volume.alive_fd = -1, .fork_count = fork_count};
    if (!parse_settings(settings_text, &settings, &volume->why) ||
        !volume_connect(volume, url, settings.timeout_ms))
        return false;
    if (flags & O_RDWR && volume->info.read_only)
        return FAIL(&volume->why, -EROFS, "the volume is read-only");
    if (!volume_load(volume) || !check_flags(volume, flags))
        return false;
    memcpy(&volume->first_signature, volume->front + LATEST_CLAIM_OFFSET, sizeof(struct claim));
    if (flags & (O_CREAT | O_TRUNC) &&
        !(volume_begin_writing(volume) && check_flags(volume, flags)))
        return false;
    /* The old file is gone for good before any of it is overwritten. */
    if (flags & O_TRUNC && volume->header.file_bytes && !volume_commit(volume, 0))
        return false;
    cache_init(&file->cache, volume, settings.coalescing);
    return true;
}

bool file_close(struct file *file)
{
    if (!check_process(file))
        return true;
    bool flushed = cache_commit(&file->cache);
    struct failure why = file->volume.why;
    cache_close(&file->cache);
    bool released = lock_release(&file->volume);
    if (!flushed)
        file->volume.why = why;
    volume_close(&file->volume);
    return flushed && released;
}

bool file_lock(struct file *file, bool writing)
{
    struct volume *volume = &file->volume;
    struct cache *cache = &file->cache;
    if (!check_process(file) || cache->failed)
        return false;
    if (volume->claim_offset)
        return true;
    if (!writing)
        return lock_check_free(volume);
    if (!cache_settle(cache) || !volume_read_front(volume) || !lock_check_free(volume) ||
        !lock_check_unsigned(volume) || !volume_begin_writing(volume))
        return false;
    cache->failed = volume->header.file_bytes != cache->file_bytes;
    return !cache->failed ||
           FAIL(&volume->why, -ESTALE, "another process changed the file after this one opened it");
}

bool file_check_fits(struct file *file, uint64_t bytes, uint64_t offset)
{
    uint64_t capacity_bytes = volume_capacity_bytes(&file->volume);
    /* An earlier failure stays the one that is reported. */
    return (offset <= capacity_bytes && bytes <= capacity_bytes - offset) ||
           (!file->cache.failed &&
            FAIL(&file->volume.why, -ENOSPC, "the volume has room for a file of %" PRIu64 " bytes",
                 capacity_bytes));
}

bool file_read(struct file *file, void *buffer, uint64_t bytes, uint64_t offset, bool metadata)
{
    /* HDF5 asks for no lock when its locking is turned off. */
    if (!file->has_read && !file_lock(file, false))
        return false;
    file->has_read = true;
    return check_process(file) && file_check_fits(file, bytes, offset) &&
           cache_read(&file->cache, buffer, bytes, offset, metadata) && cache_verify(&file->cache);
}

bool file_write(struct file *file, const void *buffer, uint64_t bytes, uint64_t offset,
                bool metadata)
{
    return file_lock(file, true) && file_check_fits(file, bytes, offset) &&
           cache_write(&file->cache, buffer, bytes, offset, metadata);
}

bool file_resize(struct file *file, uint64_t bytes)
{
    return bytes == file->cache.file_bytes ||
           (file_lock(file, true) && file_check_fits(file, bytes, 0) &&
            cache_resize(&file->cache, bytes));
}

bool file_flush(struct file *file)
{
    return check_process(file) && cache_commit(&file->cache);
}
