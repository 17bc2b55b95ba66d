/*
 * The way to an outside device that runs the PDU stage. Data cores put frames in one outbox; the
 * core that polls the ports sends them, and hands each answer to the core that asked.
 */
#pragma once

#include "common/failure.h"
#include "dpdk_app/pipeline/pdu_frame.h"
#include "dpdk_app/runtime/core.h"

#define PORT_CORE                                                                  \
    (cores[1]) /* the data core that also polls the engine, and ports that forward \
                */

/* The stage leaves what follows a PDU's header alone, so that part comes back as it went. */
struct NVME_PACKED engine_frame {
    struct pdu_frame pdu;
    uint16_t core_index;
    uint64_t ticket;
};

/* Control core. Queues that connect from now on use the device. */
bool engine_start(uint64_t timeout_ns, struct failure *why);
void engine_destroy(void);
/* "off", "starting", "answering" or "silent". */
const char *engine_state(void);

/* Any data core. False if there is no room, which is the same as a frame lost. */
bool engine_send(const struct engine_frame *frame);
unsigned engine_receive(const struct core *core, struct engine_frame *frames, unsigned limit);

/* The port core. Heartbeats go last, and have core index 0. */
unsigned engine_take_outgoing(struct engine_frame *frames, unsigned limit, uint64_t now_ns);
/* True if it was for a data core. */
bool engine_hear(const void *bytes, size_t length, uint64_t now_ns);
