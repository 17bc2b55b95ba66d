/* The frames that the PDU stage takes and gives. The constants mirror p4/headers.p4. */
#pragma once

#include <endian.h>
#include <net/ethernet.h>
#include <string.h>

#include "common/extension.h"
#include "common/pdu.h"
#include "common/util.h"

enum { ETHERTYPE_PDU = 0x88b5, NOTE_RELEASE_DUE = 1 };
enum pdu_frame_event { EVENT_PDU, EVENT_TICK, EVENT_RESET, EVENT_PROBE };
enum { PORT_HOST, PORT_LATENCY, PORT_THROUGHPUT };

/* A window is stalled when none of its commands has completed for this long. */
#define WINDOW_STALL_NS (2 * NS_PER_MS)

struct NVME_PACKED pdu_frame {
    uint8_t addresses[2 * ETHER_ADDR_LEN];
    uint16_t ethertype;
    uint16_t queue_number;
    uint8_t event;
    uint8_t notes;
    union NVME_PACKED {
        struct pdu_command command;
        struct pdu_response response;
    };
};

static inline void pdu_frame_address(struct pdu_frame *frame, uint16_t queue_number,
                                     enum pdu_frame_event event)
{
    static const uint8_t locally_administered[] = {2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1};
    memcpy(frame->addresses, locally_administered, sizeof(frame->addresses));
    frame->ethertype = htobe16(ETHERTYPE_PDU);
    frame->queue_number = htobe16(queue_number);
    frame->event = event;
    frame->notes = 0;
}

static inline struct pdu_response pdu_frame_response(struct nvme_completion completion)
{
    const size_t bytes = sizeof(struct pdu_response);
    return (struct pdu_response){{PDU_RESPONSE, 0, bytes, 0, bytes}, completion};
}

static inline uint32_t slot_bit(uint16_t cid)
{
    return UINT32_C(1) << cid % WINDOW_SLOTS;
}

static inline struct nvme_completion coalesced_completion(unsigned window, uint32_t slots)
{
    return (struct nvme_completion){.result = (uint64_t)COALESCED_DW1 << 32 | slots,
                                    .cid = window * WINDOW_SLOTS};
}
