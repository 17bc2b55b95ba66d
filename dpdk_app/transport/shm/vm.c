/*
 * A VM's region outlives the guest's processes, and nothing tells us when one dies. So each asks
 * for its session in the region, and asking ends the session before it.
 */
#include <errno.h>
#include <string.h>

#include "dpdk_app/transport/shm/grant.h"

/* Or a guest that keeps asking would keep the control core busy. */
#define ANSWER_INTERVAL_NS (10 * NS_PER_MS)

void vm_tell(const struct grant *grant, int error)
{
    if (grant->terms.for_vm)
        grant->session.region.header->session.answer = vm_answer(grant->vm_asked, error);
}

static int open_session(struct grant *grant, unsigned path)
{
    if (path >= LOCAL_PATH_COUNT || !(grant->terms.paths & 1U << path))
        return EACCES;
    struct region_header *header = grant->session.region.header;
    memset(header->rings, 0, sizeof(header->rings));
    memset(&header->times, 0, sizeof(header->times));
    header->slot_lock = header->session.locked = 0;
    struct failure why;
    if (!grant_open_session(grant, path, &why))
        return -why.code;
    if (grant->session.controller)
        controller_supersede(grant->session.controller, header->session.id);
    memset(header->session.id, 0, sizeof(header->session.id));
    return 0;
}

void vm_attend(struct grant *grant, uint64_t now_ns)
{
    uint32_t asked = grant->session.region.header->session.asked;
    if (asked == grant->vm_asked)
        return;
    list_remove(&grant->session.token_link);
    if (grant->session.controller) {
        controller_cancel(grant->session.controller);
    } else if (now_ns >= grant->vm_next_answer_ns) {
        grant->vm_next_answer_ns = now_ns + ANSWER_INTERVAL_NS;
        grant->vm_asked = asked;
        vm_tell(grant, open_session(grant, asked & VM_PATH_MASK));
    }
}
