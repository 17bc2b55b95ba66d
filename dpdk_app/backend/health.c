#include "dpdk_app/backend/health.h"

#include <errno.h>
#include <string.h>

#include "dpdk_app/backend/volume.h"
#include "dpdk_app/runtime/log.h"

#define INTERVAL_NS NS_PER_SECOND
/* A disk that has given an error counts as troubled for this long. */
#define ERROR_MEMORY_NS (30 * NS_PER_SECOND)

static const struct {
    const char *name, *text; /* the text follows the storage's name */
} conditions[CONDITION_COUNT] = {
    [CONDITION_HEALTHY] = {"healthy"},
    [CONDITION_GROWN] = {"grown", "has grown; reload to serve all of it"},
    [CONDITION_FULL] = {"full", "has no space left, so writes fail"},
    [CONDITION_READ_ONLY] = {"read_only", "has become read-only, so writes fail"},
    [CONDITION_FAILING] = {"failing", "is giving I/O errors"},
    [CONDITION_LOST_WRITES] = {"lost_writes", "has lost cached writes, so every flush fails"},
    [CONDITION_CLOSED] = {"unavailable"},
    [CONDITION_GONE] = {"gone", "has been deleted, moved or unplugged"},
    [CONDITION_REPLACED] = {"replaced", "has been replaced by another file"},
    [CONDITION_CUT_SHORT] = {"cut_short", "has been cut short"},
};

uint64_t health_news_count;

const char *condition_name(enum condition condition)
{
    return conditions[condition].name;
}

void volume_note_error(struct volume *volume, int error)
{
    if (error != -ECANCELED && error != -ESTALE && error != -EFAULT && error != -EREMOTE &&
        !(error == -EROFS && volume->read_only))
        (volume->base ?: volume)->health.new_error = error;
}

static void set_condition(struct volume *volume, enum condition condition, const char *reason)
{
    for (; volume; volume = volume->stacked) {
        volume->health.condition = condition;
        (void)snprintf(volume->health.reason, sizeof(volume->health.reason), "%s", reason);
        volume->available = condition < CONDITION_CLOSED;
    }
}

static enum condition condition_of_errors(struct health *health)
{
    int error = atomic_exchange(&health->new_error, 0);
    if (error) {
        health->recent_error = error;
        health->recent_until_ns = CONTROL_CORE->now_ns + ERROR_MEMORY_NS;
    }
    if (CONTROL_CORE->now_ns >= health->recent_until_ns)
        return CONDITION_HEALTHY;
    if (health->recent_error == -ENOSPC || health->recent_error == -EDQUOT)
        return CONDITION_FULL;
    return health->recent_error == -EROFS ? CONDITION_READ_ONLY : CONDITION_FAILING;
}

static void judge(struct volume *volume)
{
    struct health *health = &volume->health;
    bool grown = health->latest.present_bytes >= volume->bytes + (1U << volume->block_shift);
    enum condition condition = MAX(health->latest.condition, condition_of_errors(health));
    condition = condition
                    ?: grown && volume->phase == VOLUME_OPEN ? CONDITION_GROWN
                                                             : CONDITION_HEALTHY;
    if (condition == health->condition)
        return;
    char reason[sizeof(health->reason)] = "";
    if (condition)
        (void)snprintf(reason, sizeof(reason), "%s %s", volume->path ?: "its storage",
                       conditions[condition].text);
    if (condition >= CONDITION_CLOSED)
        log_vital("volume \"%s\" has failed, and is not served: %s", volume->name, reason);
    else if (condition)
        log_vital("volume \"%s\": %s", volume->name, reason);
    else if (health->condition != CONDITION_GROWN)
        log_vital("volume \"%s\" is healthy again", volume->name);
    health_news_count++;
    set_condition(volume, condition, reason);
}

static void examine(struct background_job *job)
{
    struct volume *volume = CONTAINER_OF(job, struct volume, health.job);
    volume->backend->examine(volume, &volume->health.next);
}

static void examined(struct background_job *job)
{
    struct volume *volume = CONTAINER_OF(job, struct volume, health.job);
    volume->health.examining = false;
    volume->health.latest = volume->health.next;
    volume->traits.reserved = volume->health.latest.reserved;
    if (volume->health.condition != CONDITION_CLOSED)
        judge(volume);
}

unsigned health_examine_all(void)
{
    unsigned count = 0;
    LIST_EACH (volume, &volumes, struct volume, link) {
        struct health *health = &volume->health;
        if (health->condition == CONDITION_CLOSED || volume->base)
            continue;
        judge(volume);
        if (volume->backend->examine && !health->examining) {
            health->examining = true;
            health->began_ns = CONTROL_CORE->now_ns;
            health->next = (struct findings){0};
            health->job = (struct background_job){examine, examined};
            background_start(&health->job);
        }
        count += health->examining;
    }
    return count;
}

static bool watch(struct poller *poller, struct core *core)
{
    (void)poller;
    static uint64_t next_ns;
    /* Thousands of volumes are each looked at a little less often. */
    if (core->now_ns >= next_ns)
        next_ns =
            core->now_ns + INTERVAL_NS + MIN(health_examine_all() * NS_PER_MS, 2 * INTERVAL_NS);
    return false;
}

static struct poller watcher = {.poll = watch};

void health_open(struct volume *volume)
{
    struct health *health = &volume->health;
    health->latest = (struct findings){.allocated_bytes = health->latest.allocated_bytes};
    health->recent_until_ns = 0;
    health->new_error = 0;
    const struct health *base = volume->base ? &volume->base->health : NULL;
    set_condition(volume, base ? base->condition : CONDITION_HEALTHY, base ? base->reason : "");
    core_add_poller(CONTROL_CORE, &watcher);
}

void health_close(struct volume *volume, const char *reason)
{
    set_condition(volume, CONDITION_CLOSED, reason);
}
