/* A volume is raw bytes behind a backend. The control core creates volumes; any core does I/O. */
#pragma once

#include <uuid/uuid.h>

#include "common/failure.h"
#include "common/list.h"
#include "dpdk_app/runtime/counters.h"
#include "dpdk_app/backend/device.h"
#include "dpdk_app/runtime/latency_histogram.h"
#include "dpdk_app/backend/range_lock.h"

enum io_operation {
    IO_READ,
    IO_WRITE,
    IO_FLUSH,
    IO_ZERO,    /* must read back as zeroes */
    IO_DISCARD, /* may */
};

struct volume;
struct backend_core;

struct backend_io {
    enum io_operation operation;
    bool durable;    /* FUA */
    bool deallocate; /* for IO_ZERO: the space may be given back */
    struct volume *volume;
    uint64_t offset;
    uint32_t bytes;
    uint8_t *buffer;
    const uint8_t *next_source; /* a hint for memory: where the next command lies, or NULL */
    /* Called once, on the submitting core, with 0 or a negative errno. */
    void (*done)(struct backend_io *io, int error);

    /* The backend's own. */
    uint32_t done_bytes;
    void *bounce;
    union {
        struct {
            struct list link;
            uint64_t due_ns;
            bool starts; /* when it is due, on the volume's base */
        };
        struct {
            struct backend_core *origin;
            struct backend_io *next_returned;
            int error;
        };
    };
};

struct backend {
    const char *name;
    /* Never sleeps. */
    void (*submit)(struct backend_io *io, struct backend_core *core);
    /*
     * Set by backends that are memory: they finish inside `submit`, and a read can be sent from
     * where it lies. Valid for MAX_TRANSFER_BYTES or to the volume's end.
     */
    const uint8_t *(*locate)(const struct volume *volume, uint64_t offset);
    /* Makes the data durable if it can be, and frees `state`. */
    void (*close)(struct volume *volume);
    /* Optional. Has storage for that many bytes, and gives up any that an earlier call added. */
    bool (*make_room)(struct volume *volume, uint64_t bytes, struct failure *why);
    /* Set by backends whose data another target may own. */
    bool (*is_standby)(const struct volume *volume);
};

/* For IO_READ and IO_WRITE: the usual delay, and that of one command in a hundred. */
struct added_delays {
    uint64_t ns[2][2];
};

struct volume {
    const struct backend *backend;
    void *state;
    _Atomic uint64_t bytes; /* it only grows */
    unsigned block_shift;
    bool read_only;
    struct range_lock lock;
    struct device *device; /* NULL for memory */

    struct list link;
    uint64_t number; /* from 1, and never used again */
    char *name;
    char *path; /* NULL for memory */
    uuid_t uuid;
    bool claimed;        /* by a namespace, or as a base */
    struct volume *base; /* that it delays, or NULL */
    struct added_delays added;
    uint64_t max_iops, max_mib_per_s; /* see control/qos.h */
    struct volume_times times[MAX_CORES];
    struct io_counters counters[MAX_CORES];
    struct latency_histogram latency[MAX_CORES];
    struct backend_io last_flush; /* when the target stops */
};

struct delay_settings {
    uint64_t channels, read_ns, write_ns, channel_bytes_per_s;
};

struct volume_settings {
    const char *name;
    uint64_t bytes; /* a file grows to this, and never shrinks */
    uint32_t block_bytes;
    bool read_only, buffered;
    struct delay_settings delay;
    struct volume *base;
    struct added_delays added;
    uuid_t uuid;
    const char *path;
    const char *device; /* overrides the disk that was detected */
};

/* Sets a new volume's backend, state and size, and its device unless it is memory. */
typedef bool volume_open_fn(struct volume *volume, const struct volume_settings *settings,
                            struct failure *why);
volume_open_fn ram_open, null_open, file_open, delay_open, delayed_open;

extern struct list volumes;

struct volume *volume_create(volume_open_fn *open_backend, const struct volume_settings *settings,
                             struct failure *why);
struct volume *volume_by_name(const char *name);
/* The caller may then raise `bytes` to that. */
bool volume_make_room(struct volume *volume, uint64_t bytes, struct failure *why);
void volume_destroy(struct volume *volume);
void volumes_destroy(void);

static inline bool volume_is_memory(const struct volume *volume)
{
    return volume->backend->locate != NULL;
}

static inline bool volume_is_standby(const struct volume *volume)
{
    return volume->backend->is_standby && volume->backend->is_standby(volume);
}

/* MAX_TRANSFER_BYTES of zeroes, page-aligned. */
const uint8_t *volume_zeroes(void);
