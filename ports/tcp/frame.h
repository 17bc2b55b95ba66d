/* Reading the headers of an untrusted frame, and TCP's checksum. */
#pragma once

#include <rte_ether.h>
#include <rte_mbuf.h>
#include <rte_tcp.h>

#include "ports/tcp/smoltcp.h"

enum frame_kind {
    FRAME_TCP,
    FRAME_ECHO,
    FRAME_NEIGHBOUR, /* ARP, or neighbour discovery */
    FRAME_FOREIGN,
    FRAME_MALFORMED,
};

struct frame_facts {
    enum frame_kind kind;
    uint16_t vlan;       /* 0 without a tag */
    struct flow_key key; /* as its receiver sees it */
    uint8_t *packet;     /* from the IP header on */
    uint32_t packet_bytes;
    struct rte_tcp_hdr *tcp;
};

void frame_read(struct rte_mbuf *frame, struct frame_facts *facts);

/* These take a TCP frame. The last two leave the work to a port that will do it. */
bool frame_sum_is_right(const struct rte_mbuf *frame, const struct frame_facts *facts);
void frame_add_sum(const struct frame_facts *facts);
void frame_offload(struct rte_mbuf *frame, const struct frame_facts *facts, uint16_t segment_bytes,
                   bool sums_ip_header);

/* 802.1Q, for a frame that has none and room for one. */
void frame_add_tag(struct rte_mbuf *frame, uint16_t vlan);

static inline struct in6_addr ip_mapped(in_addr_t address)
{
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), address}};
}

bool ip_prefix_holds(const struct ip_prefix *prefix, const struct in6_addr *address);
/* Parses a bare address of either family. */
bool ip_parse(const char *text, struct in6_addr *address);
