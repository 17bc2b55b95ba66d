/* Watches what lies under each open volume, and decides whether it is served. */
#pragma once

#include <stdatomic.h>

#include "common/failure.h"
#include "dpdk_app/runtime/background.h"

struct volume;

enum condition {
    CONDITION_HEALTHY,
    CONDITION_GROWN,
    CONDITION_FULL,
    CONDITION_READ_ONLY,
    CONDITION_FAILING,
    CONDITION_LOST_WRITES,
    CONDITION_CLOSED, /* from here on, it is not served */
    CONDITION_GONE,
    CONDITION_REPLACED,
    CONDITION_CUT_SHORT,
    CONDITION_COUNT,
};

/* What a backend's `examine` sees. */
struct findings {
    enum condition condition;
    uint64_t present_bytes, allocated_bytes;
    bool reserved;
};

struct health {
    enum condition condition;
    char reason[sizeof((struct failure){0}.text)]; /* empty while it is healthy */
    struct findings latest, next;
    bool examining;
    uint64_t began_ns; /* the latest examination */
    struct background_job job;
    atomic_int new_error;
    int recent_error;
    uint64_t recent_until_ns;
};

/* How often a volume's condition has been found changed. */
extern uint64_t health_news_count;

const char *condition_name(enum condition condition);

/* These are for the control core. */
void health_open(struct volume *volume);
/* No more commands start. Those that have started must be evicted. */
void health_close(struct volume *volume, const char *reason);
/* Starts to look at every volume now. Returns how many are being looked at. */
unsigned health_examine_all(void);

/* From any core, with the negative errno of a backend's I/O. */
void volume_note_error(struct volume *volume, int error);
