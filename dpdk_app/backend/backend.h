/* What a backend is given to do, and what it provides. */
#pragma once

#include <uuid/uuid.h>

#include "common/failure.h"
#include "common/list.h"
#include "dpdk_app/backend/data.h"

enum io_operation {
    IO_READ,
    IO_WRITE,
    IO_FLUSH,
    IO_ZERO,    /* must read back as zeroes */
    IO_DISCARD, /* may */
};

struct volume;
struct backend_core;
struct dirty_map;
struct findings;
struct line;

struct backend_io {
    enum io_operation operation;
    bool durable;    /* it may finish only once it would outlast a power cut */
    bool deallocate; /* for IO_ZERO: the space may be given back */
    struct volume *volume;
    uint64_t offset;
    uint32_t bytes;
    /* For a shared volume. It fails with -EREMOTE unless that tenure lasts until it is over. */
    uint32_t tenure;
    uint8_t *buffer;
    const struct io_data *scattered; /* if set, the data instead; see `takes_scattered` */
    union {
        const uint8_t *next_source; /* a hint for memory: where the next command lies, or NULL */
        struct backend_io *batch;   /* for a file: those that share its sync */
    };
    /* Called once, on the submitting core, with 0 or a negative errno. */
    void (*done)(struct backend_io *io, int error);

    /* The backend's own. */
    uint32_t done_bytes;
    uint8_t stage;
    uint16_t retry_count;
    bool is_charged; /* see file/headroom.h */
    union {
        void *bounce;
        uint64_t losses_before;
    };
    union {
        struct {
            struct list link;
            uint64_t due_ns;
            bool starts; /* when it is due, on the volume's base */
        };
        struct {
            struct backend_core *origin;
            struct backend_io *next;
            void (*resume)(struct backend_io *io, int error);
            int error;
            const struct line *line;
            struct list line_link;
        };
    };
};

static inline bool io_moves_data(const struct backend_io *io)
{
    return io->operation == IO_READ || io->operation == IO_WRITE;
}

struct backend {
    const char *name;
    /* Never sleeps. */
    void (*submit)(struct backend_io *io, struct backend_core *core);
    /*
     * Set by backends that are memory: they finish inside `submit`, and a read can be sent from
     * where it lies. Valid for MAX_TRANSFER_BYTES or to the volume's end.
     */
    const uint8_t *(*locate)(const struct volume *volume, uint64_t offset);

    /* All that follow are optional. These five run in the background, and may sleep. */
    void (*close)(struct volume *volume);
    /*
     * Has storage for that many bytes, and gives up any that an earlier call added. For a volume
     * without a path, it runs on the control core instead.
     */
    bool (*extend)(struct volume *volume, uint64_t bytes, struct failure *why);
    bool (*allow_writes)(struct volume *volume, struct failure *why);
    void (*examine)(const struct volume *volume, struct findings *findings);
    /* Marks all that may not be zeroes. */
    void (*map_data)(const struct volume *volume, struct dirty_map *map);

    bool takes_scattered; /* so data in several pieces is one transfer, and not one for each */
};

/* For IO_READ and IO_WRITE: the usual added latency, and that of one command in a hundred. */
struct added_latency {
    uint64_t ns[2][2];
};

struct delay_settings {
    uint64_t channels, read_ns, write_ns, channel_bytes_per_s;
    uint64_t write_penalty_ns;              /* what each write under way adds to a read */
    uint64_t limit_iops, limit_bytes_per_s; /* 0 for none */
    uint64_t limit_period_ns;
};

/* Its strings must last until the volume has opened, or failed to. */
struct volume_settings {
    const char *name;
    uint64_t bytes;       /* a file grows to this, and never shrinks */
    uint32_t block_bytes; /* 0 for the storage's own */
    bool read_only, write_cache;
    uuid_t uuid;        /* zeroes to have one made */
    const char *path;   /* of a file, a bdev or an image */
    const char *device; /* overrides the disk that was detected */

    bool buffered, may_create, may_grow, keeps_blocks;
    bool is_locked; /* an image has one owner, although it is read-only */
    enum { RESERVE_IF_NEW, RESERVE_ALWAYS, RESERVE_NEVER } reserve;
    const char *backing; /* what the path must lead to, or NULL */
    struct delay_settings delay;
    struct volume *base;
    struct added_latency added;
    const char *config_path; /* SPDK's JSON file, or ceph.conf */
    const char *user;

    void *loaded; /* from a driver's first step to its second */
};

/*
 * Sets the volume's backend and state, and its device unless it is memory. If it fails after it has
 * set the backend, the volume is closed.
 */
typedef bool volume_attach_fn(struct volume *volume, const struct volume_settings *settings,
                              struct failure *why);

/* How one kind of volume opens. */
struct driver {
    volume_attach_fn *attach; /* on the control core */
    /* Optional: goes first, in the background. It settles the size and the block size. */
    bool (*load)(struct volume_settings *settings, struct failure *why);
};

extern const struct driver ram_driver, null_driver, file_driver, delay_driver, added_latency_driver;
