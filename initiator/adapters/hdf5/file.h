/* The file on a volume, with the rules of open(2) and flock(2) that HDF5 expects of a file. */
#pragma once

#include "initiator/adapters/hdf5/cache.h"

/* Functions are false after setting `volume.why`. */
struct file {
    struct volume volume;
    struct cache cache;
    unsigned fork_count;
    bool has_read; /* of the process that opened it */
};

/* `flags` are those of open(2); `settings` is HDF5_DRIVER_CONFIG. Close it even if this fails. */
bool file_open(struct file *file, const char *url, int flags, char *settings);
bool file_close(struct file *file);

/* A file is locked for writing at its first change, if not before. */
bool file_lock(struct file *file, bool writing);
bool file_check_fits(struct file *file, uint64_t bytes, uint64_t offset);
bool file_read(struct file *file, void *buffer, uint64_t bytes, uint64_t offset, bool metadata);
bool file_write(struct file *file, const void *buffer, uint64_t bytes, uint64_t offset,
                bool metadata);
bool file_resize(struct file *file, uint64_t bytes);
bool file_flush(struct file *file);
