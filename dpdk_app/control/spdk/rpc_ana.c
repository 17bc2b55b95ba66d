/* ANA states that an operator sets. */
#include <errno.h>
#include <string.h>

#include "dpdk_app/control/spdk/spdk.h"
#include "dpdk_app/nvme/ana.h"
#include "dpdk_app/nvme/events.h"

static const char *const state_names[] = {[NVME_ANA_OPTIMIZED] = "optimized",
                                          [NVME_ANA_NON_OPTIMIZED] = "non_optimized",
                                          [NVME_ANA_INACCESSIBLE] = "inaccessible"};

static bool check_reporting(const struct subsystem *subsystem, struct failure *why)
{
    return subsystem->reports_ana ||
           FAIL(why, RPC_INVALID_PARAMS, "%s does not report ANA; create it with ana_reporting",
                subsystem->nqn);
}

static bool check_group(const struct subsystem *subsystem, json_int_t group, json_int_t least,
                        struct failure *why)
{
    return (group >= least && group <= subsystem->max_nsid) ||
           FAIL(why, RPC_INVALID_PARAMS, "anagrpid must be from 1 to %u", subsystem->max_nsid);
}

bool spdk_read_ana_state(const struct subsystem *subsystem, const char *name,
                         enum nvme_ana_state *state, struct failure *why)
{
    for (*state = NVME_ANA_OPTIMIZED; *state <= NVME_ANA_INACCESSIBLE; (*state)++) {
        if (!name || strcasecmp(name, state_names[*state]) == 0)
            return *state == NVME_ANA_OPTIMIZED || check_reporting(subsystem, why);
    }
    return FAIL(why, RPC_INVALID_PARAMS,
                "ana_state must be optimized, non_optimized or inaccessible");
}

json_t *spdk_describe_ana_states(const struct subsystem *subsystem, unsigned listener_index,
                                 bool only_set)
{
    json_t *states = subsystem->reports_ana ? json_array() : NULL;
    for (uint32_t group = 1; states && group <= subsystem->max_nsid; group++) {
        enum nvme_ana_state state = ana_listener_state(subsystem, listener_index, group);
        const struct namespace_entry *entry = subsystem_namespace(subsystem, group);
        if (!only_set && entry && entry->ana_group == group && volume_is_standby(entry->volume))
            state = NVME_ANA_INACCESSIBLE;
        if (!only_set || state != NVME_ANA_OPTIMIZED)
            json_array_append_new(
                states, json_pack("{si ss}", "ana_group", group, "ana_state", state_names[state]));
    }
    return states;
}

static json_t *set_state(json_t *params, struct failure *why)
{
    const char *nqn, *name;
    json_t *address;
    json_int_t group = 0;
    struct subsystem *subsystem;
    const struct listener *listener;
    enum nvme_ana_state state;
    if (!rpc_unpack(params, why, "{ss so ss s?I}", "nqn", &nqn, "listen_address", &address,
                    "ana_state", &name, "anagrpid", &group) ||
        !(subsystem = rpc_find_subsystem(nqn, false, why)) || !check_reporting(subsystem, why) ||
        !(listener = spdk_find_listener(subsystem, address, why)) ||
        !spdk_read_ana_state(subsystem, name, &state, why) ||
        !check_group(subsystem, group, 0, why))
        return NULL;
    return ana_set(subsystem, listener->index, group, state) ? json_true() : NULL;
}

static json_t *set_group(json_t *params, struct failure *why)
{
    const char *nqn;
    json_int_t nsid, group;
    struct subsystem *subsystem;
    if (!rpc_unpack(params, why, "{ss sI sI}", "nqn", &nqn, "nsid", &nsid, "anagrpid", &group) ||
        !(subsystem = rpc_find_subsystem(nqn, false, why)) ||
        !check_group(subsystem, group, 1, why))
        return NULL;
    struct namespace_entry *entry =
        nsid == (uint32_t)nsid ? subsystem_namespace(subsystem, nsid) : NULL;
    if (!entry)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "%s has no namespace %lld", nqn, nsid);
    entry->ana_group = group;
    controllers_notify(subsystem, entry->nsid);
    ana_changed(subsystem);
    return json_true();
}

const struct rpc_method spdk_ana_methods[] = {
    {"nvmf_subsystem_listener_set_ana_state", set_state},
    {"nvmf_subsystem_set_ns_ana_group", set_group},
    {0},
};
