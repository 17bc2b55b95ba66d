/* A volume whose data several targets reach, as its backend shows it to the control core. */
#pragma once

#include <jansson.h>

#include "dpdk_app/backend/backend.h"

enum role {
    ROLE_PAUSED, /* it cannot serve just now, and knows of nobody else who could */
    ROLE_STANDBY,
    ROLE_OWNER,
};

enum { HANDOVER_UNDER_WAY = 1 };

struct sharing {
    const struct sharing_ops *ops;
    struct list link;
    struct volume *volume;
    bool has_one_owner; /* or every target serves it, for reading */

    /* `hear` keeps these up. */
    enum role role;
    uint32_t tenure; /* counts the times that this target has begun to serve. See backend_io */
    char *note;    /* what an owner last left for the next, or NULL. Whoever replaces it frees it */
    unsigned seat; /* below MAX_SHARING_TARGETS, and no other target's */
    json_t *peers; /* those that are up: each one's "seat", its "ip", and what it "tells" */
    uint64_t bytes;
    int handover; /* the latest: HANDOVER_UNDER_WAY, 0, or a negative errno */
};

struct sharing_ops {
    /* True if there was news. */
    bool (*hear)(struct sharing *sharing);
    /*
     * For the others to hear. It changes owner unasked only if "is_pinned" is false, and only for a
     * target whose "hosts" include this one's.
     */
    void (*tell)(struct sharing *sharing, const json_t *description);
    /* With `for_good`, it never takes the volume again. */
    void (*hand_over)(struct sharing *sharing, bool for_good);
    /* Stores the I/O's buffer as the note. */
    void (*keep_note)(struct backend_io *io, struct backend_core *core);
};

/* Those of open volumes. */
extern struct list sharings;
