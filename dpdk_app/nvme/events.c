#include "dpdk_app/nvme/events.h"

enum { TYPE_NOTICE = 2, TYPE_COMMAND_SET = 6 };

static const struct {
    uint32_t enabling_bit; /* 0 for one that cannot be turned off */
    uint8_t type, information, page;
} kinds[EVENT_KINDS] = {
    [EVENT_NAMESPACES] = {OAES_NAMESPACES, TYPE_NOTICE, 0x00, NVME_LOG_CHANGED_NAMESPACES},
    [EVENT_DISCOVERY] = {OAES_DISCOVERY, TYPE_NOTICE, 0xf0, NVME_LOG_DISCOVERY},
    [EVENT_ANA] = {OAES_ANA, TYPE_NOTICE, 0x03, NVME_LOG_ANA},
    [EVENT_RESERVATION] = {0, TYPE_COMMAND_SET, 0x00, NVME_LOG_RESERVATIONS},
};

struct request *controller_take_event_request(struct controller *controller, unsigned position)
{
    struct controller_events *events = &controller->events;
    struct request *request = events->waiting[position];
    events->waiting[position] = events->waiting[--events->waiting_count];
    return request;
}

void controller_deliver_events(struct controller *controller)
{
    struct controller_events *events = &controller->events;
    for (unsigned kind = 0; kind < EVENT_KINDS && events->waiting_count; kind++) {
        if (!((events->pending & ~events->masked) >> kind & 1) ||
            (kinds[kind].enabling_bit & ~controller->features.async_events) ||
            controller->admin->io.cancelled)
            continue;
        events->pending &= ~(1U << kind);
        events->masked |= 1U << kind;
        struct request *request = controller_take_event_request(controller, 0);
        request->result = kinds[kind].type | kinds[kind].information << 8 | kinds[kind].page << 16;
        request_complete(request, NVME_SUCCESS);
    }
}

void controller_announce(struct controller *controller, enum event_kind kind)
{
    controller->events.pending |= 1U << kind;
    controller_deliver_events(controller);
}

void controller_clear_event(struct controller *controller, uint8_t page)
{
    struct controller_events *events = &controller->events;
    for (unsigned kind = 0; kind < EVENT_KINDS; kind++) {
        if (kinds[kind].page == page) {
            events->pending &= ~(1U << kind);
            events->masked &= ~(1U << kind);
        }
    }
    if (page == NVME_LOG_CHANGED_NAMESPACES)
        memset(events->changed_namespaces, 0, sizeof(events->changed_namespaces));
    if (page == NVME_LOG_RESERVATIONS && events->notice_count)
        controller_announce(controller, EVENT_RESERVATION);
}

void controllers_notify(struct subsystem *subsystem, uint32_t nsid)
{
    subsystem->ana_change_count++;
    LIST_EACH (controller, &subsystem->controllers, struct controller, link) {
        controller->events.changed_namespaces[nsid / 64] |= UINT64_C(1) << nsid % 64;
        controller_announce(controller, nsid ? EVENT_NAMESPACES : EVENT_DISCOVERY);
    }
}

void controller_add_notice(struct controller *controller, uint32_t nsid, enum notice_kind kind)
{
    struct controller_events *events = &controller->events;
    if (controller->features.unwanted_notices[kind][nsid / 64] >> nsid % 64 & 1)
        return;
    events->notices_ever++;
    /* A gap in the count tells the host that some were lost. */
    if (events->notice_count == MAX_RESERVATION_NOTICES)
        events->notices[MAX_RESERVATION_NOTICES - 1].lpc = events->notices_ever;
    else
        events->notices[events->notice_count++] = (struct nvme_reservation_notice){
            .lpc = events->notices_ever, .rnlpt = kind + 1, .nsid = nsid};
    controller_announce(controller, EVENT_RESERVATION);
}

struct nvme_reservation_notice controller_take_notice(struct controller *controller)
{
    struct controller_events *events = &controller->events;
    if (!events->notice_count)
        return (struct nvme_reservation_notice){0};
    struct nvme_reservation_notice oldest = events->notices[0];
    oldest.nalp = --events->notice_count;
    memmove(events->notices, events->notices + 1, events->notice_count * sizeof(oldest));
    return oldest;
}
