/* Volumes that several targets serve, and reservations. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "dpdk_app/control/identifiers.h"
#include "dpdk_app/control/operation.h"
#include "dpdk_app/control/rpc.h"
#include "dpdk_app/nvme/sharing.h"

struct handover {
    struct operation operation;
    uint64_t volume_serial;
};

static void add_path(const struct peer_path *path, void *list)
{
    const struct listener *listener = &path->listener;
    json_t *settings = rpc_describe_listener_settings(listener);
    json_object_set_new(settings, "tls", json_boolean(path->needs_tls));
    json_array_append_new(list, settings);
}

json_t *rpc_describe_sharing(const struct volume *volume)
{
    const struct namespace_entry *entry = namespace_of_volume(volume);
    if (!volume->sharing)
        return NULL;
    json_t *paths = json_array();
    if (entry)
        sharing_visit_paths(entry->subsystem, NULL, add_path, paths);
    return json_pack("{sb sb si so}", "standby", volume_is_standby(volume), "has_one_owner",
                     volume->sharing->has_one_owner, "peer_count",
                     (int)json_array_size(volume->sharing->peers), "other_listeners", paths);
}

json_t *rpc_describe_reservations(const struct volume *volume)
{
    const struct namespace_entry *entry = namespace_of_volume(volume);
    const struct reservation_state *state = entry ? entry->reservations.state : NULL;
    if (!state || !state->count || volume_is_standby(volume))
        return NULL;
    json_t *registrants = json_array();
    for (const struct registrant *each = state->registrants;
         each < state->registrants + state->count; each++)
        json_array_append_new(
            registrants, json_pack("{so so sb}", "hostid", uuid_to_json(each->host_id), "key",
                                   json_sprintf("%#" PRIx64, each->key), "holds", each->holds));
    return json_pack("{si so}", "type", state->type, "registrants", registrants);
}

static bool is_handed_over(struct operation *operation)
{
    LIST_EACH (sharing, &sharings, struct sharing, link) {
        if (sharing->volume->serial !=
            CONTAINER_OF(operation, struct handover, operation)->volume_serial)
            continue;
        int outcome = sharing->handover;
        if (outcome < 0)
            failure_set(&operation->why, outcome, "volume \"%s\" stays here: %s",
                        sharing->volume->name,
                        outcome == -ENODEV      ? "no other target is up to take it"
                        : outcome == -ETIMEDOUT ? "no other target took it in time"
                                                : strerror(-outcome));
        return outcome != HANDOVER_UNDER_WAY;
    }
    return true;
}

static json_t *hand_over(json_t *params, struct failure *why)
{
    const char *name;
    struct volume *volume;
    if (!rpc_unpack(params, why, "{ss}", "name", &name) || !(volume = rpc_find_volume(name, why)) ||
        !rpc_check_open(volume, why))
        return NULL;
    struct sharing *sharing = volume->sharing;
    if (!sharing || !sharing->has_one_owner)
        return RPC_ERROR(why, -EINVAL, "volume \"%s\" is not a Ceph image that has an owner", name);
    struct handover *handover =
        operation_begin(sizeof(*handover), is_handed_over, volume->name,
                        "another target to take volume \"%s\"", volume->name);
    if (!handover)
        return NULL;
    handover->volume_serial = sharing->volume->serial;
    sharing->ops->hand_over(sharing, false);
    return json_true();
}

const struct rpc_method rpc_sharing_methods[] = {{"laneway_bdev_hand_over", hand_over}, {0}};
