/* A DPDK port that takes and gives whole frames. The control core opens it; the port core uses it.
 */
#pragma once

#include <rte_mbuf.h>
#include <stdatomic.h>

#include "common/failure.h"

enum { PORT_BURST_FRAMES = 32 };

enum raw_port_counter {
    PORT_RECEIVED,
    PORT_SENT,
    PORT_UNSENT,    /* the port had no room, or the frame was too long for it */
    PORT_OVERSIZED, /* it came longer than the MTU allows, as segmentation offloads make them */
    PORT_COUNTER_COUNT,
};

struct raw_port {
    char *name, *device;
    uint16_t id; /* DPDK's */
    uint32_t max_frame_bytes;
    struct rte_mempool *pool;
    _Atomic uint64_t counters[PORT_COUNTER_COUNT];
};

/* `device` is "af_packet:INTERFACE". `serial` is unique among open ports. */
bool raw_port_open(struct raw_port *port, const char *name, const char *device, unsigned serial,
                   struct failure *why);
void raw_port_close(struct raw_port *port);

unsigned raw_port_receive(struct raw_port *port, struct rte_mbuf *frames[PORT_BURST_FRAMES]);
/* Takes the frames, and drops those for which there is no room. */
void raw_port_send(struct raw_port *port, struct rte_mbuf **frames, unsigned count);
