/* The part of a call that goes on after its handler has returned. Control core only. */
#pragma once

#include <jansson.h>

#include "common/failure.h"
#include "common/list.h"
#include "dpdk_app/runtime/owner.h"

/* What becomes of one call. */
struct outcome {
    unsigned pending_count;
    bool abandoned;     /* nobody waits for it, so its last operation frees it */
    struct failure why; /* the first failure; its code is 0 if there is none */
};

struct operation {
    struct list link;
    struct outcome *outcome;
    enum owner caller;
    uint64_t began_ns, next_try_ns;
    /* Optional: asked again and again, and true once it is over. It must not free this. */
    bool (*try_finish)(struct operation *operation);
    struct failure why;
    json_t *description;
};

/* Operations that begin between these two belong to the outcome. It is NULL if there were none. */
void outcome_begin(void);
struct outcome *outcome_end(void);
void outcome_abandon(struct outcome *outcome);

/*
 * A zeroed block of `bytes` that begins with an operation, or NULL without memory. `volume_name`
 * may be NULL, and the text says what is awaited.
 */
PRINTF_LIKE(4)
void *operation_begin(size_t bytes, bool (*try_finish)(struct operation *), const char *volume_name,
                      const char *format, ...);
/* Frees it. */
void operation_finish(struct operation *operation);

/* Each as {volume, text}. The second gives the failures that nobody waited for, once. */
json_t *operations_describe(void);
json_t *operations_take_failures(const json_t *volume_names); /* a set, or NULL for all */
bool operations_pending(void);
/* How many have ever finished. */
uint64_t operations_finished_count(enum owner caller);
