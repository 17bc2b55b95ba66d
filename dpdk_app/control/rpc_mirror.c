/* What the agent needs for snapshots and moves: to hold a volume still, and to mirror it. */
#include <errno.h>

#include "dpdk_app/backend/mirror.h"
#include "dpdk_app/control/opening.h"
#include "dpdk_app/control/operation.h"
#include "dpdk_app/nvme/attachments.h"

/* It names its volume, which may be removed meanwhile. */
struct holding {
    struct operation operation;
    uint64_t serial;
};

static struct volume *held_volume(struct operation *operation)
{
    struct volume *volume =
        volume_by_name(json_string_value(json_object_get(operation->description, "volume")));
    if (volume && volume->serial == CONTAINER_OF(operation, struct holding, operation)->serial &&
        volume->hold == HOLD_ALL)
        return volume;
    failure_set(&operation->why, -ECANCELED, "the volume was released or removed meanwhile");
    return NULL;
}

static json_t *hold_until(struct volume *volume, bool (*try_finish)(struct operation *))
{
    struct holding *holding = operation_begin(sizeof(*holding), try_finish, volume->name,
                                              "the last commands on volume \"%s\"", volume->name);
    if (!holding)
        return NULL;
    holding->serial = volume->serial;
    volume_hold(volume, HOLD_ALL);
    return json_true();
}

static struct volume *find_open_file(const char *name, struct failure *why)
{
    struct volume *volume = rpc_find_volume(name, why);
    if (!volume || !rpc_check_open(volume, why))
        return NULL;
    if (volume->backend->map_data && rpc_caller == OWNER_AGENT)
        return volume;
    failure_set(why, -EPERM, "only the agent holds or mirrors a volume, and only a file");
    return NULL;
}

static bool finish_holding(struct operation *operation)
{
    const struct volume *volume = held_volume(operation);
    return !volume || volume_is_still(volume);
}

static json_t *hold(json_t *params, struct failure *why)
{
    const char *name;
    struct volume *volume;
    if (!rpc_unpack(params, why, "{ss}", "name", &name) || !(volume = find_open_file(name, why)))
        return NULL;
    return hold_until(volume, finish_holding);
}

static json_t *start_mirror(json_t *params, struct failure *why)
{
    const char *name, *destination_name;
    struct volume *source, *destination;
    if (!rpc_unpack(params, why, "{ss ss}", "name", &name, "destination", &destination_name) ||
        !(source = find_open_file(name, why)) ||
        !(destination = find_open_file(destination_name, why)))
        return NULL;
    return mirror_start(source, destination, why) ? json_true() : NULL;
}

static bool is_level(const struct volume *volume)
{
    const struct mirror_facts *facts = volume->mirror ? mirror_facts(volume->mirror) : NULL;
    return facts && facts->source == volume && facts->stage == MIRROR_LEVEL;
}

static bool finish_switching(struct operation *operation)
{
    struct volume *volume = held_volume(operation);
    if (!volume || !is_level(volume))
        return true;
    struct volume *destination = mirror_facts(volume->mirror)->destination;
    if (!volume_is_still(volume) || volume->health.examining || destination->health.examining)
        return false;
    volumes_exchange_storage(volume, destination);
    opening_follow_path(volume);
    opening_follow_path(destination);
    attachments_changed();
    mirror_end(volume->mirror);
    return true;
}

static json_t *release(json_t *params, struct failure *why)
{
    const char *name;
    int switches = false;
    struct volume *volume;
    if (!rpc_unpack(params, why, "{ss s?b}", "name", &name, "switch", &switches) ||
        !(volume = rpc_find_volume(name, why)))
        return NULL;
    if (rpc_caller != OWNER_AGENT)
        return RPC_ERROR(why, -EPERM, "only the agent releases a volume");
    if (switches &&
        !(is_level(volume) && mirror_facts(volume->mirror)->destination->bytes == volume->bytes))
        return RPC_ERROR(why, -EINVAL, "volume \"%s\" has no level mirror of its size", name);
    if (switches)
        return hold_until(volume, finish_switching);
    if (volume->mirror)
        mirror_end(volume->mirror);
    volume_hold(volume, HOLD_NONE);
    return json_true();
}

json_t *rpc_describe_mirror(const struct volume *volume)
{
    static const char *const states[] = {
        [MIRROR_LEVEL] = "level", [MIRROR_FAILED] = "failed", [MIRROR_ENDED] = "ended"};
    const struct mirror_facts *facts = volume->mirror ? mirror_facts(volume->mirror) : NULL;
    if (!facts || facts->source != volume)
        return NULL;
    return json_pack("{ss ss sI sI si so}", "state", states[facts->stage] ?: "copying", "path",
                     facts->destination->path, "copied_bytes", (json_int_t)facts->copied_bytes,
                     "left_bytes", (json_int_t)mirror_left_bytes(volume->mirror), "code",
                     facts->why.code, "error", rpc_text(facts->why.text));
}

static json_t *get_mirror(json_t *params, struct failure *why)
{
    const char *name;
    const struct volume *volume;
    if (!rpc_unpack(params, why, "{ss}", "name", &name) || !(volume = rpc_find_volume(name, why)))
        return NULL;
    return rpc_describe_mirror(volume) ?: json_null();
}

const struct rpc_method rpc_mirror_methods[] = {
    {"laneway_bdev_hold", hold},
    {"laneway_bdev_mirror", start_mirror},
    {"laneway_bdev_get_mirror", get_mirror},
    {"laneway_bdev_release", release},
    {0},
};
