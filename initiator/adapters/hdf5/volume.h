/* A volume that holds an HDF5 file: its header, and the lock of its one writer. */
#pragma once

#include "common/failure.h"
#include "common/hdf5_format.h"
#include "initiator/adapters/transfer.h"

enum { VOLUME_QUEUE_DEPTH = 128 };

/* Every function needs a session with nothing in flight, and is false after setting `why`. */
struct volume {
    struct laneway *session;
    struct laneway_info info;
    struct failure why;
    enum laneway_lane metadata_lane, data_lane;
    struct header header; /* all zero on a blank volume */
    uint8_t *front;       /* what lies before the file, as last read */
    struct claim claim;
    struct claim first_signature; /* the latest writer's, when the file was opened */
    uint64_t claim_offset;        /* 0 without the lock */
    int alive_fd;
};

/* Close it even if this fails. */
bool volume_connect(struct volume *volume, const char *url, uint32_t timeout_ms);
void volume_close(struct volume *volume);

/* Reads the header and the claims. Fails unless the volume is ours or begins blank. */
bool volume_load(struct volume *volume);
/* Locks a loaded volume and loads it again. A blank one gets a header. */
bool volume_begin_writing(struct volume *volume);
/* Makes earlier writes durable, and then the file's length. */
bool volume_commit(struct volume *volume, uint64_t file_bytes);
/* Zeroes as much as makes the volume blank. */
bool volume_erase(struct volume *volume);

static inline uint64_t volume_capacity_bytes(const struct volume *volume)
{
    return (volume->info.volume_bytes - FILE_OFFSET) / PAGE_BYTES * PAGE_BYTES;
}

/* Does one transfer in the metadata's lane. */
bool volume_run(struct volume *volume, struct transfer transfer);
bool volume_read_front(struct volume *volume);
/* Durably writes a block that begins with `record`, and is otherwise zero. */
bool volume_put(struct volume *volume, uint64_t offset, const void *record, size_t bytes);

/* Fails if `front` shows another writer that may be alive. */
bool lock_check_free(struct volume *volume);
/* Fails if `front` shows that a writer has come since the file was opened. */
bool lock_check_unsigned(struct volume *volume);
bool lock_take(struct volume *volume);
/* Fails if someone has broken the lock. */
bool lock_check_held(struct volume *volume);
bool lock_release(struct volume *volume);
/* Removes every claim, unless its process is known to be alive. */
bool lock_break(struct volume *volume);
