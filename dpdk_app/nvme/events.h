/* Asynchronous events: what a controller tells its host unasked. Control core only. */
#pragma once

#include "dpdk_app/nvme/controller.h"

/* Bits of OAES, and of feature 0Bh. */
enum { OAES_NAMESPACES = 1 << 8, OAES_ANA = 1 << 11 };
#define OAES_DISCOVERY (UINT32_C(1) << 31)

enum event_kind { EVENT_NAMESPACES, EVENT_DISCOVERY, EVENT_ANA, EVENT_RESERVATION, EVENT_KINDS };

void controller_announce(struct controller *controller, enum event_kind kind);
/* Announces a change in a namespace, or with 0 a change in the discovery log. */
void controllers_notify(struct subsystem *subsystem, uint32_t nsid);
void controller_add_notice(struct controller *controller, uint32_t nsid, enum notice_kind kind);
/* Takes the oldest. It is all zeroes if there is none. */
struct nvme_reservation_notice controller_take_notice(struct controller *controller);

/* After a request for an event, or a change in which ones the host wants. */
void controller_deliver_events(struct controller *controller);
/* The host has read that log page, and did not ask to keep its event. */
void controller_clear_event(struct controller *controller, uint8_t page);
struct request *controller_take_event_request(struct controller *controller, unsigned position);
