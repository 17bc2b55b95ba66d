/*
 * A volume is raw bytes behind a backend. The control core makes and changes volumes; any core does
 * I/O. A volume exists before it opens and after it closes, so that hosts keep it meanwhile.
 */
#pragma once

#include "dpdk_app/backend/backend.h"
#include "dpdk_app/backend/device.h"
#include "dpdk_app/backend/gate.h"
#include "dpdk_app/backend/health.h"
#include "dpdk_app/backend/range_lock.h"
#include "dpdk_app/backend/sharing.h"
#include "dpdk_app/backend/write_epochs.h"
#include "dpdk_app/runtime/counters.h"
#include "dpdk_app/runtime/latency_histogram.h"
#include "dpdk_app/runtime/name_index.h"
#include "dpdk_app/runtime/owner.h"
#include "dpdk_app/sched/budget.h"

enum { BACKING_BYTES = 512 };

enum volume_phase { VOLUME_CLOSED, VOLUME_OPENING, VOLUME_OPEN, VOLUME_CHANGING, VOLUME_CLOSING };

/* The first two are also the operations that they limit. */
enum cap_kind { CAP_READS, CAP_WRITES, CAP_BOTH, CAP_KINDS };

/* Which commands wait, before they enter the volume's device. */
enum volume_hold { HOLD_NONE, HOLD_WRITES, HOLD_ALL };

/* Only that core writes it. */
struct volume_on_core {
    struct io_counters counters;
    struct volume_times times;
    struct latency_histogram latency;
    _Atomic uint64_t in_device_counts[2]; /* those that change no data, and those that do */
};

/* What hosts and operators are told of the storage. */
struct storage_traits {
    uint32_t physical_bytes;      /* the unit in which it writes, or 0 if that is a block */
    bool atomic_physical;         /* a power cut tears no such unit */
    bool is_file, thin, reserved; /* a file may be neither, if its filesystem cannot reserve */
    bool discard_zeroes, keeps_blocks, direct;
    char backing[BACKING_BYTES]; /* see backing.h; empty if it has none */
};

/* One change at a time. `done` runs on the control core, perhaps before the change's call returns.
 */
struct volume_change {
    void (*done)(struct volume_change *change);
    struct failure why; /* its code is 0 after a success */
};

struct volume {
    const struct backend *backend; /* NULL while it is closed */
    void *state;
    _Atomic uint64_t bytes; /* it only grows, while it is open */
    unsigned block_shift;
    atomic_bool available; /* commands may start */
    atomic_bool read_only;
    atomic_bool has_opened;
    atomic_bool write_cache; /* a write need not be durable until a flush */
    atomic_bool is_capped;   /* it or its base has a cap */
    atomic_bool is_shared;   /* it had `sharing` when it was last open */
    _Atomic enum volume_hold hold;
    _Atomic enum gate_state gate_state;
    atomic_uint tenure;
    _Atomic(struct dirty_map *) dirty; /* while it is being mirrored */
    struct write_epochs epochs;
    struct device *device;           /* NULL for memory */
    atomic_uint discard_piece_bytes; /* see io/piece.c */

    struct list link;
    struct indexed_name indexed;
    uint64_t serial; /* its first number */
    uint64_t number; /* from 1; never used again, nor kept through a change of block size */
    char *name;
    char *path; /* NULL for memory */
    uuid_t uuid;
    enum owner owner;
    enum volume_phase phase;
    bool is_tentative;   /* it goes again if it fails to open, so nothing may refer to it yet */
    bool awaits_closing; /* it has been asked to close, and has not yet */
    bool writable;       /* its storage is, even if hosts may not write just now */
    bool claimed;        /* by a namespace, or as a base */
    struct volume *base, *stacked; /* the one that it adds latency to, and the other way round */
    struct sharing *sharing;       /* while it is open, if other targets may serve it */
    struct mirror *mirror;         /* which copies from it, or to it */
    struct added_latency added;
    struct storage_traits traits;
    struct health health;

    struct {
        struct volume_change *change;
        struct background_job job;
        const struct driver *driver;
        struct volume_settings settings;
        struct backend_io flush;
    } changing;

    struct gate gate;
    struct range_lock lock;
    struct budget budgets[CAP_KINDS];
    struct volume_on_core on_core[MAX_CORES];
};

extern struct list volumes;

/* A closed one, with the name, identity and shape in `settings`. */
struct volume *volume_create(const struct volume_settings *settings, struct failure *why);
/* For a closed one that is to have another shape. */
bool volume_reshape(struct volume *volume, const struct volume_settings *settings,
                    struct failure *why);
struct volume *volume_by_name(const char *name);
/* Nothing can find it afterwards. */
void volume_withdraw(struct volume *volume);
/* It must be closed. */
void volume_destroy(struct volume *volume);
/* When no core runs. This closes them too. */
void volumes_destroy(void);

/* For a closed volume, which a failure leaves closed. */
void volume_open(struct volume *volume, const struct driver *driver,
                 const struct volume_settings *settings, struct volume_change *change);
/* These two are for one in VOLUME_OPEN. The first leaves its size in `changing.settings`. */
#define VOLUME_AS_IT_IS UINT64_MAX /* as large as its storage has become */
void volume_extend(struct volume *volume, uint64_t bytes, struct volume_change *change);
void volume_allow_writes(struct volume *volume, struct volume_change *change);
/* Control core. False, and `done` is not called, if it has no cache. */
bool volume_flush_cache(struct volume *volume, void (*done)(struct backend_io *, int));
/* For one that is idle, and that no request names. It closes even if its last flush fails. */
void volume_close(struct volume *volume, struct volume_change *change);

/* Changes whenever commands that are held may be able to go on. */
extern atomic_uint hold_generation;
void volume_set_gate(struct volume *volume, enum gate_state state);
/* These three are for one with a device. When the first returns, every core knows of the hold. */
void volume_hold(struct volume *volume, enum volume_hold hold);
/* Whether all commands of the kinds that are held have left its device. */
bool volume_is_still(const struct volume *volume);
/* For two of one backend and shape that are wholly still. Each keeps its name and its hosts. */
void volumes_exchange_storage(struct volume *first, struct volume *second);

static inline bool volume_is_idle(const struct volume *volume)
{
    return !volume->changing.change && !volume->health.examining && !volume->mirror;
}

static inline const char *volume_backend_name(const struct volume *volume)
{
    return volume->backend ? volume->backend->name : "none";
}

/* For one that is open. */
static inline bool volume_is_memory(const struct volume *volume)
{
    return volume->backend->locate != NULL;
}

static inline bool volume_is_standby(const struct volume *volume)
{
    return volume->sharing && volume->sharing->role != ROLE_OWNER;
}

/* MAX_TRANSFER_BYTES of zeroes, page-aligned. */
const uint8_t *volume_zeroes(void);
