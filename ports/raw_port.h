/* A DPDK port that takes and gives whole frames. One thread opens and closes it. */
#pragma once

#include <rte_ether.h>
#include <rte_mbuf.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "common/failure.h"

enum {
    PORT_BURST_FRAMES = 32,
    MAX_PORT_QUEUES = 64,
    MAX_WAITING_FRAMES = 2048,   /* that a user of the port keeps in any one line */
    MAX_UNSENT_FRAMES = 160,     /* that one core has made, and the port has not yet taken */
    MAX_OFFLOADED_BYTES = 16000, /* every NIC takes this much in one descriptor */
};

enum raw_port_counter {
    PORT_RECEIVED,
    PORT_SENT,
    PORT_UNSENT,     /* the port had no room, or the frame was too long for it */
    PORT_OVERSIZED,  /* it came longer than the MTU allows, as segmentation offloads make them */
    PORT_MALFORMED,  /* cut short, or with a wrong checksum */
    PORT_FOREIGN,    /* for another address, VLAN or protocol */
    PORT_OVERFLOWED, /* the core that it was for had too many waiting */
    PORT_COUNTER_COUNT,
};

struct port_request {
    const char *name;
    const char *device;  /* a PCI address, or "af_packet:", "af_xdp:" or "memif:" and a name */
    unsigned mtu;        /* 0 for the device's own */
    unsigned core_count; /* that could each poll a queue */
    bool has_stack;      /* TCP ends here, so frames wait, and offloads are of use */
    bool is_guest;       /* on memif, the end that connects */
};

struct port_queue {
    alignas(RTE_CACHE_LINE_SIZE) rte_spinlock_t receiving;
    rte_spinlock_t sending;
    struct rte_mempool *pool, *send_pool;
};

struct raw_port {
    char *name, *device;
    uint16_t id; /* DPDK's */
    uint32_t mtu, waiting_frames;
    struct rte_ether_addr mac;
    bool sums_frames, cuts_segments, sums_ip_headers;
    unsigned queue_count;
    struct port_queue *queues;
    atomic_uint departed_peers; /* grows when a memif peer leaves, and its connections with it */
    _Atomic uint64_t counters[PORT_COUNTER_COUNT];
};

bool port_is_on_pci(const char *device);
bool raw_port_open(struct raw_port *port, const struct port_request *request, struct failure *why);
void raw_port_close(struct raw_port *port);
bool raw_port_is_up(const struct raw_port *port);

/* One core receives from each queue. */
unsigned raw_port_receive(struct raw_port *port, unsigned queue,
                          struct rte_mbuf *frames[PORT_BURST_FRAMES]);
/* Cores may share a queue to send. Returns how many it took: none, if another core is there. */
unsigned raw_port_offer(struct raw_port *port, unsigned queue, struct rte_mbuf **frames,
                        unsigned count);
/* Takes the frames for the first queue, and drops those for which there is no room. */
void raw_port_send(struct raw_port *port, struct rte_mbuf **frames, unsigned count);

static inline void raw_port_drop(struct raw_port *port, struct rte_mbuf *frame,
                                 enum raw_port_counter reason)
{
    port->counters[reason]++;
    rte_pktmbuf_free(frame);
}

/* Any thread. Returns once each burst that a memif port had begun has ended. */
void raw_ports_await_bursts(void);
