/* Volumes that exist, whatever their backend: changing, closing and deleting them. */
#include <errno.h>
#include <string.h>

#include "dpdk_app/backend/file/headroom.h"
#include "dpdk_app/control/caps.h"
#include "dpdk_app/control/opening.h"
#include "dpdk_app/control/operation.h"
#include "dpdk_app/control/overrides.h"
#include "dpdk_app/control/removal.h"
#include "dpdk_app/nvme/events.h"
#include "dpdk_app/nvme/sharing.h"

struct change {
    struct operation operation;
    struct volume_change change;
    struct volume *volume;
    uint64_t bytes; /* to serve afterwards, or 0 */
};

struct volume *rpc_find_volume(const char *name, struct failure *why)
{
    struct volume *volume = volume_by_name(name);
    uuid_t alias;
    if (!volume && uuid_parse(name, alias) == 0) {
        LIST_EACH (each, &volumes, struct volume, link)
            volume = uuid_compare(each->uuid, alias) ? volume : each;
    }
    if (volume && !volume->is_tentative)
        return volume;
    failure_set(why, -ENODEV, "No such device: there is no volume \"%s\"", name);
    return NULL;
}

void rpc_announce_volume(const struct volume *volume)
{
    struct namespace_entry *entry = namespace_of_volume(volume);
    if (entry) {
        sharing_follow(entry);
        controllers_notify(entry->subsystem, entry->nsid);
    }
}

json_t *rpc_describe_health(const struct volume *volume)
{
    const struct storage_traits *traits = &volume->traits;
    const struct health *health = &volume->health;
    return json_pack(
        "{ss so sb sb ss? sI}", "condition", condition_name(health->condition), "reason",
        rpc_text(health->reason), "available", volume->available, "write_cache",
        volume->write_cache && (volume->base ?: volume)->path, "space",
        traits->reserved  ? "reserved"
        : traits->thin    ? "thin"
        : traits->is_file ? "not reserved"
                          : NULL,
        "allocated_bytes",
        (json_int_t)(traits->is_file ? health->latest.allocated_bytes : volume->bytes));
}

bool rpc_check_open(const struct volume *volume, struct failure *why)
{
    if (!volume->available)
        return FAIL(why, -ENXIO, "volume \"%s\" is unavailable: %.500s", volume->name,
                    volume->health.reason);
    return (volume->phase == VOLUME_OPEN && !volume->mirror) ||
           FAIL(why, -EBUSY, "volume \"%s\" is being changed already", volume->name);
}

static struct change *begin_change(struct volume *volume, void (*done)(struct volume_change *),
                                   const char *aim, struct failure *why)
{
    struct change *change = rpc_check_open(volume, why)
                                ? operation_begin(sizeof(*change), NULL, volume->name,
                                                  "volume \"%s\" to %s", volume->name, aim)
                                : NULL;
    if (change) {
        change->volume = volume;
        change->change.done = done;
    }
    return change;
}

static void end_change(struct change *change, bool hosts_can_tell)
{
    if (hosts_can_tell)
        rpc_announce_volume(change->volume);
    change->operation.why = change->change.why;
    operation_finish(&change->operation);
}

/* ---- Size ---- */

static void extended(struct volume_change *done)
{
    struct change *change = CONTAINER_OF(done, struct change, change);
    bool grows = !done->why.code && change->bytes > change->volume->bytes;
    if (grows)
        change->volume->bytes = change->bytes;
    end_change(change, grows);
}

json_t *rpc_grow_volume(struct volume *volume, uint64_t bytes, bool only_prepares,
                        struct failure *why)
{
    struct change *change = begin_change(volume, extended, "grow", why);
    if (!change)
        return NULL;
    change->bytes = only_prepares ? 0 : bytes;
    volume_extend(volume, bytes, &change->change);
    return json_true();
}

static void measured(struct volume_change *done)
{
    struct change *change = CONTAINER_OF(done, struct change, change);
    change->bytes = change->volume->changing.settings.bytes;
    extended(done);
}

json_t *rpc_rescan_volume(struct volume *volume, struct failure *why)
{
    struct change *change = begin_change(volume, measured, "be measured", why);
    if (change)
        volume_extend(volume, VOLUME_AS_IT_IS, &change->change);
    return change ? json_true() : NULL;
}

static json_t *grow(json_t *params, struct failure *why)
{
    const char *name;
    json_int_t bytes;
    int only_prepares = false;
    struct volume *volume;
    if (!rpc_unpack(params, why, "{ss sI s?b}", "name", &name, "size", &bytes, "prepare",
                    &only_prepares) ||
        !(volume = rpc_find_volume(name, why)))
        return NULL;
    return rpc_grow_volume(volume, MAX(bytes, 0), only_prepares, why);
}

/* ---- Write protection ---- */

static void protect(struct volume *volume, bool read_only, enum owner caller)
{
    enum owner before = rpc_caller;
    rpc_caller = caller;
    override_note(volume->owner, "volume", volume->name, "readonly",
                  json_boolean(volume->read_only), json_boolean(read_only));
    rpc_caller = before;
    for (; volume; volume = volume->stacked) {
        volume->read_only = read_only;
        rpc_announce_volume(volume);
    }
}

static void became_writable(struct volume_change *done)
{
    struct change *change = CONTAINER_OF(done, struct change, change);
    if (!done->why.code && list_linked(&change->volume->link))
        protect(change->volume, false, change->operation.caller);
    end_change(change, false);
}

static json_t *set_volume(json_t *params, struct failure *why)
{
    const char *name;
    int read_only = -1;
    json_int_t iops = CAP_UNCHANGED, bytes_per_s = CAP_UNCHANGED;
    struct volume *volume;
    if (!rpc_unpack(params, why, "{ss s?b s?I s?I}", "name", &name, "readonly", &read_only,
                    "max_iops", &iops, "max_bandwidth", &bytes_per_s) ||
        !(volume = rpc_find_volume(name, why)))
        return NULL;
    if (read_only >= 0 && volume->base)
        return RPC_ERROR(why, -EINVAL, "set that on its base, \"%s\"", volume->base->name);
    /* Becoming writable can fail later, when the caps could no longer be left as they were. */
    if (!read_only && !volume->writable && (iops != CAP_UNCHANGED || bytes_per_s != CAP_UNCHANGED))
        return RPC_ERROR(why, RPC_INVALID_PARAMS,
                         "make it writable in one call, and set its caps in another");
    if ((!read_only && !rpc_check_open(volume, why)) ||
        !caps_change_on_volume(volume, iops, bytes_per_s, why))
        return NULL;
    if (read_only < 0)
        return json_true();
    if (read_only) {
        protect(volume, true, rpc_caller);
        return json_true();
    }
    struct change *change = begin_change(volume, became_writable, "become writable", why);
    if (!change)
        return NULL;
    volume_allow_writes(volume, &change->change);
    return json_true();
}

/* ---- Closing and deleting ---- */

static bool has_host(const struct volume *volume)
{
    const struct namespace_entry *entry = namespace_of_volume(volume);
    if (!entry)
        return false;
    LIST_EACH (controller, &entry->subsystem->controllers, struct controller, link) {
        const struct io_queue *admin = &controller->admin->io;
        if (!admin->cancelled && !admin->ops->hung_up(admin))
            return true;
    }
    return false;
}

static json_t *close_by_name(json_t *params, struct failure *why)
{
    const char *name, *reason;
    int unless_attached = false;
    struct volume *volume;
    if (!rpc_unpack(params, why, "{ss ss s?b}", "name", &name, "reason", &reason, "unless_attached",
                    &unless_attached) ||
        !(volume = rpc_find_volume(name, why)))
        return NULL;
    if (volume->owner != OWNER_AGENT || rpc_caller != OWNER_AGENT)
        return RPC_ERROR(why, -EPERM, "only the agent closes a volume, and only one of its own");
    if (unless_attached && has_host(volume))
        return RPC_ERROR(why, -EISCONN, "volume \"%s\" has a host attached", name);
    if (volume->phase != VOLUME_OPEN || volume->awaits_closing || volume->stacked)
        return RPC_ERROR(why, -EBUSY, "volume \"%s\" is not open, or another stands on it", name);
    close_volume(volume, reason);
    return json_true();
}

void rpc_delete_volume(struct volume *volume)
{
    override_note_removal(volume->owner, "volume", volume->name);
    remove_volume(volume);
}

static json_t *delete_by_name(json_t *params, struct failure *why)
{
    const char *name;
    struct volume *volume;
    if (!rpc_unpack(params, why, "{ss}", "name", &name) || !(volume = rpc_find_volume(name, why)))
        return NULL;
    rpc_delete_volume(volume);
    return json_true();
}

static bool all_are_examined(struct operation *operation)
{
    LIST_EACH (volume, &volumes, struct volume, link) {
        if (volume->health.examining && volume->health.began_ns <= operation->began_ns)
            return false;
    }
    return true;
}

static json_t *examine(json_t *params, struct failure *why)
{
    if (!rpc_unpack(params, why, "{}"))
        return NULL;
    if (health_examine_all())
        operation_begin(sizeof(struct operation), all_are_examined, NULL, "a disk to answer");
    return json_true();
}

static json_t *keep_free(json_t *params, struct failure *why)
{
    json_int_t filesystem, bytes;
    if (!rpc_unpack(params, why, "{sI sI}", "filesystem", &filesystem, "bytes", &bytes))
        return NULL;
    struct headroom *headroom = headroom_of(filesystem);
    if (headroom)
        headroom_keep(headroom, MAX(bytes, 0));
    return headroom ? json_true() : NULL;
}

const struct rpc_method rpc_volume_methods[] = {
    {"laneway_filesystem_keep_free", keep_free},
    {"laneway_bdev_delete", delete_by_name},
    {"laneway_bdev_grow", grow},
    {"laneway_bdev_set", set_volume},
    {"laneway_bdev_close", close_by_name},
    {"laneway_bdev_examine", examine},
    {0},
};
