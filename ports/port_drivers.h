/* What each kind of device needs before DPDK can take it. */
#pragma once

#include <rte_dev.h>

#include "ports/raw_port.h"

enum { FRAME_OVERHEAD_BYTES = RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN };

enum port_driver { DRIVER_AF_PACKET, DRIVER_AF_XDP, DRIVER_MEMIF, DRIVER_PCI };

struct port_plan {
    enum port_driver driver;
    char dpdk_name[RTE_DEV_NAME_MAX_LEN], arguments[256];
    unsigned mtu, queue_count; /* on PCI, as many as the NIC can use of those */
    unsigned buffer_bytes;
    const char *own_socket; /* the path that a memif port serves on */
    const char *remedy;     /* for when the driver refuses */
};

bool port_plan_make(struct port_plan *plan, const struct port_request *request, unsigned serial,
                    struct failure *why);
