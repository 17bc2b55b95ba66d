#include "dpdk_app/nvme/ana.h"

#include <stdlib.h>

#include "dpdk_app/nvme/events.h"

/* A listener has a table of states only once one of them has not been optimized. */
bool ana_set(struct subsystem *subsystem, unsigned listener_index, uint32_t group,
             enum nvme_ana_state state)
{
    _Atomic uint8_t *states = subsystem->ana_states[listener_index];
    bool is_new = !states;
    if (is_new && state == NVME_ANA_OPTIMIZED)
        return true;
    if (is_new && !(states = malloc(MAX_NSID + 1)))
        return false;
    for (uint32_t each = 0; each <= MAX_NSID; each++) {
        if (!group || each == group)
            states[each] = state;
        else if (is_new)
            states[each] = NVME_ANA_OPTIMIZED;
    }
    subsystem->ana_states[listener_index] = states;
    ana_changed(subsystem);
    return true;
}

void ana_changed(struct subsystem *subsystem)
{
    subsystem->ana_change_count++;
    LIST_EACH (controller, &subsystem->controllers, struct controller, link)
        controller_announce(controller, EVENT_ANA);
}

static enum nvme_ana_state state_of(const struct controller *controller,
                                    const struct namespace_entry *entry)
{
    const struct volume *volume = entry->volume;
    if (volume->is_shared && (!volume->available || volume->gate_state >= GATE_WAITS))
        return NVME_ANA_INACCESSIBLE;
    return ana_set_state(controller, entry);
}

uint64_t ana_log(const struct view *view, const struct controller *controller, bool only_groups)
{
    const struct subsystem *subsystem = controller->subsystem;
    struct {
        uint32_t member_count, next_offset;
        enum nvme_ana_state state;
    } groups[MAX_NSID + 1] = {0};
    EACH_NAMESPACE (entry, subsystem) {
        groups[entry->ana_group].member_count += !only_groups;
        groups[entry->ana_group].state =
            MAX(groups[entry->ana_group].state, state_of(controller, entry));
    }
    struct nvme_ana_header header = {.chgcnt = subsystem->ana_change_count};
    uint32_t offset = sizeof(header);
    for (uint32_t id = 1; id <= MAX_NSID; id++) {
        if (!groups[id].state)
            continue;
        struct nvme_ana_group group = {id, groups[id].member_count, header.chgcnt,
                                       groups[id].state};
        view_put(view, offset, &group, sizeof(group));
        groups[id].next_offset = offset + sizeof(group);
        offset += sizeof(group) + group.nnsids * sizeof(uint32_t);
        header.ngrps++;
    }
    view_put(view, 0, &header, sizeof(header));
    EACH_NAMESPACE (entry, subsystem) {
        if (!only_groups)
            view_put(view, groups[entry->ana_group].next_offset, &entry->nsid, sizeof(uint32_t));
        groups[entry->ana_group].next_offset += sizeof(uint32_t);
    }
    /* Hosts work out its greatest length, and read as much. */
    return sizeof(header) +
           subsystem->max_nsid * (sizeof(struct nvme_ana_group) + sizeof(uint32_t));
}
