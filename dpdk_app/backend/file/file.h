/* Within the file backend. */
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include "dpdk_app/backend/backend_core.h"

/* Who reads, or writes, a file. */
enum route {
    BY_WORKERS,    /* each call waits for the storage, so several threads must make them */
    BY_AIO,        /* with O_DIRECT */
    THROUGH_CACHE, /* by a submitter; a read that the cache cannot answer goes on to the workers */
    ON_CORE,       /* no disk lies under it */
};

struct file_state {
    atomic_int fd;
    int locked_fd;   /* the one that it first opened, which keeps others out */
    char device[64]; /* the whole disk under it */
    bool is_device;
    bool has_cache;       /* all but a block device that says that it has none */
    bool syncs_own_write; /* RWF_DSYNC on a direct write is known to reach the medium */
    bool zeroes_in_place; /* FALLOC_FL_ZERO_RANGE never lets go of the space */
    bool reserves;        /* it is to be reserved, even if it could not be */
    dev_t filesystem;
    struct headroom *headroom; /* for a thin file */
    uint32_t sector_bytes;
    uint64_t allocated_bytes; /* when it opened */
    struct storage_traits traits;
    uint64_t extended_from_bytes; /* its size before it was last extended, or 0 */
    atomic_bool cut_short;

    _Atomic enum route routes[2]; /* by IO_READ and IO_WRITE, like the next */
    struct line lines[2];
    struct line sync_line;
    atomic_uint clearing_count;

    /* For these, see sync.c. */
    atomic_bool syncing;
    io_stack unsynced;
    atomic_uint writing_count;
    _Atomic uint64_t loss_count;
    atomic_int flush_error;
};

void file_init_lines(struct file_state *file);
void file_submit(struct backend_io *io, struct backend_core *core);
/* What a worker does, and what the I/O's core does next. */
int file_run_blocking(struct backend_io *io);
void file_resume(struct backend_io *io, int error);

/* These may sleep. The first moves data, or writes zeroes. The second is for IO_ZERO and
 * IO_DISCARD. */
int file_transfer(struct backend_io *io, int flags);
int file_clear(struct backend_io *io);
enum { CLEAR_NEEDED_NOTHING = 1 }; /* its other success */

/* Whether a restart would find this data at the volume's path. It may sleep. */
enum condition file_check_presence(const struct volume *volume, struct stat *facts);
void file_examine(const struct volume *volume, struct findings *findings);
void file_map_data(const struct volume *volume, struct dirty_map *map);

/* These bracket a durable write. True if it may carry RWF_DSYNC, and so be its own sync. */
bool sync_begin_write(struct backend_io *io);
void sync_end_write(struct backend_io *io, bool synced_itself, int result);
/* What the sync line runs. */
void sync_run(struct backend_io **batch, unsigned count);
/* Finishes a flush, once all that has been written is durable. */
void sync_flush(struct backend_io *io);
