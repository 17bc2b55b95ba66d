/*
 * Decides when this target takes an image, and when it gives it up. Ceph's lock and blocklist are
 * what make that safe. It has no clock and no Ceph of its own, so that a simulation can drive it.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "dpdk_app/runtime/limits.h"

/* Ceph drops a watch that has not been renewed for this long. */
enum { WATCH_TIMEOUT_S = 2 };
#define WATCH_RENEWAL_NS (250 * NS_PER_MS)
/* An owner serves only this long after it sent the last renewal that Ceph has confirmed. */
#define LEASE_NS (1500 * NS_PER_MS)

/* The other targets that watch the volume. */
struct roll {
    unsigned count;
    struct peer {
        uint64_t id;
        unsigned load;  /* how many images it owns */
        bool is_silent; /* it did not answer, so the rest is not known */
        bool declines, is_leaving, has_our_hosts;
    } peers[MAX_SHARING_TARGETS];
};

/* Of the image's lock. */
struct holder {
    uint64_t id;    /* 0 for none */
    bool is_target; /* and so keeps a watch on the volume */
    bool has_left;  /* any other client: it no longer watches the image */
};

struct succession;

/* Those that return int may block, and give 0 or a negative errno. */
struct succession_ops {
    uint64_t (*now_ns)(struct succession *self);
    bool (*is_watching)(struct succession *self);
    uint64_t (*troubled_ns)(
        struct succession *self); /* when the lease was last seen to have run out */
    /* Stops serving, watches again, and sets `id`. It fails for a client that has been accused. */
    int (*join)(struct succession *self);
    /* Ends the client, which gives up the lock if it can. The next has another id. */
    void (*leave)(struct succession *self);
    /* An `heir`, if not 0, is told to take the lock. */
    int (*call_roll)(struct succession *self, uint64_t heir, struct roll *roll);
    int (*find_holder)(struct succession *self, struct holder *holder);
    int (*accuse)(struct succession *self, uint64_t id);
    /* Blocklists that client, and breaks its lock, unless it no longer has that. */
    int (*depose)(struct succession *self, uint64_t id);
    int (*take)(struct succession *self); /* -EBUSY if another has the lock */
    int (*release)(struct succession *self);
    bool (*is_serving)(struct succession *self);
    /* -EAGAIN while the lease has run out, or an earlier tenure's I/O has not ended. */
    int (*serve)(struct succession *self);
    /* Starts no more I/O, and waits a while for the rest. */
    int (*stop_serving)(struct succession *self);
    void (*rest)(struct succession *self, uint64_t until_ns); /* news ends it early */
};

/* Of all of a target's images. */
struct workload {
    atomic_uint owned_count;
    _Atomic uint64_t next_move_ns;
};

struct succession {
    const struct succession_ops *ops;
    struct workload *workload;
    uint64_t salt; /* the volume's, so that ties go to different targets */
    uint64_t id;

    /* Other threads set these. */
    atomic_bool is_heir, is_leaving;
    atomic_bool declines; /* it has been told to hand over, and takes the image only in need */
    atomic_uint asked_count;
    /* And read these: how many of the hand-overs asked for have ended, and how the last did. */
    atomic_uint answered_count;
    atomic_int handover_error;

    bool holds_lock;
    bool sees_holder; /* another, which is no target or is still there */
    uint64_t vacancy_id,
        vacant_since_ns; /* the holder that is missing, or 0; and since when, or 0 */
};

/* Returns when the next step is due. */
uint64_t succession_step(struct succession *self);
/* Gives up the client, and with it any lock. */
void succession_resign(struct succession *self);
