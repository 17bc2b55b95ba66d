#include "ports/tcp/frame.h"

#include <arpa/inet.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <rte_ip.h>
#include <string.h>

#if defined(__x86_64__) && !defined(__clang__) /* which cannot combine these two */
#define VECTORISED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define VECTORISED
#endif

struct transport {
    uint8_t protocol;
    uint32_t offset; /* in the packet */
};

static enum frame_kind read_ipv4(struct frame_facts *facts, struct transport *transport)
{
    const struct rte_ipv4_hdr *header = (const void *)facts->packet;
    if (facts->packet_bytes < sizeof(*header) || header->version_ihl >> 4 != 4)
        return FRAME_MALFORMED;
    *transport = (struct transport){header->next_proto_id, rte_ipv4_hdr_len(header)};
    uint32_t bytes = ntohs(header->total_length);
    if (transport->offset < sizeof(*header) || bytes < transport->offset ||
        bytes > facts->packet_bytes || rte_raw_cksum(header, transport->offset) != 0xffff)
        return FRAME_MALFORMED;
    facts->packet_bytes = bytes;
    facts->key.local = ip_mapped(header->dst_addr);
    facts->key.remote = ip_mapped(header->src_addr);
    return ntohs(header->fragment_offset) & (RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK)
               ? FRAME_FOREIGN
               : FRAME_TCP;
}

static enum frame_kind read_ipv6(struct frame_facts *facts, struct transport *transport)
{
    const struct rte_ipv6_hdr *header = (const void *)facts->packet;
    if (facts->packet_bytes < sizeof(*header) || *facts->packet >> 4 != 6 ||
        sizeof(*header) + ntohs(header->payload_len) > facts->packet_bytes)
        return FRAME_MALFORMED;
    *transport = (struct transport){header->proto, sizeof(*header)};
    facts->packet_bytes = sizeof(*header) + ntohs(header->payload_len);
    memcpy(&facts->key.local, &header->dst_addr, sizeof(struct in6_addr));
    memcpy(&facts->key.remote, &header->src_addr, sizeof(struct in6_addr));
    /* It could pass for an IPv4 flow's. */
    return IN6_IS_ADDR_V4MAPPED(&facts->key.local) || IN6_IS_ADDR_V4MAPPED(&facts->key.remote)
               ? FRAME_MALFORMED
               : FRAME_TCP;
}

static bool is_ipv4(const struct frame_facts *facts)
{
    return *facts->packet >> 4 == 4;
}

static enum frame_kind read_transport(struct frame_facts *facts, struct transport transport)
{
    uint8_t *start = facts->packet + transport.offset;
    uint32_t bytes = facts->packet_bytes - transport.offset;
    if (transport.protocol == IPPROTO_TCP) {
        facts->tcp = (void *)start;
        if (bytes < sizeof(*facts->tcp) || facts->tcp->data_off >> 4 < sizeof(*facts->tcp) / 4 ||
            facts->tcp->data_off >> 4 > bytes / 4)
            return FRAME_MALFORMED;
        facts->key.local_tcp_port = ntohs(facts->tcp->dst_port);
        facts->key.remote_tcp_port = ntohs(facts->tcp->src_port);
        return FRAME_TCP;
    }
    if (transport.protocol != (is_ipv4(facts) ? IPPROTO_ICMP : IPPROTO_ICMPV6))
        return FRAME_FOREIGN;
    if (bytes < sizeof(struct icmp6_hdr))
        return FRAME_MALFORMED;
    if (*start == (is_ipv4(facts) ? ICMP_ECHO : ICMP6_ECHO_REQUEST))
        return FRAME_ECHO;
    bool of_neighbours = *start == ND_NEIGHBOR_SOLICIT || *start == ND_NEIGHBOR_ADVERT;
    return !is_ipv4(facts) && of_neighbours ? FRAME_NEIGHBOUR : FRAME_FOREIGN;
}

static enum frame_kind read_kind(struct rte_mbuf *frame, struct frame_facts *facts)
{
    struct rte_ether_hdr *header = rte_pktmbuf_mtod(frame, struct rte_ether_hdr *);
    if (frame->data_len < sizeof(*header) + sizeof(struct rte_vlan_hdr))
        return FRAME_MALFORMED;
    rte_be16_t type = header->ether_type;
    facts->packet = (uint8_t *)(header + 1);
    if (type == RTE_BE16(RTE_ETHER_TYPE_VLAN)) {
        struct rte_vlan_hdr *tag = (void *)facts->packet;
        facts->vlan = ntohs(tag->vlan_tci) & RTE_ETHER_MAX_VLAN_ID;
        type = tag->eth_proto;
        facts->packet = (uint8_t *)(tag + 1);
    }
    facts->packet_bytes = frame->data_len - (facts->packet - (uint8_t *)header);
    struct transport transport = {0};
    enum frame_kind kind = FRAME_FOREIGN;
    if (type == RTE_BE16(RTE_ETHER_TYPE_ARP))
        return FRAME_NEIGHBOUR;
    if (type == RTE_BE16(RTE_ETHER_TYPE_IPV4))
        kind = read_ipv4(facts, &transport);
    else if (type == RTE_BE16(RTE_ETHER_TYPE_IPV6))
        kind = read_ipv6(facts, &transport);
    return kind == FRAME_TCP ? read_transport(facts, transport) : kind;
}

void frame_read(struct rte_mbuf *frame, struct frame_facts *facts)
{
    *facts = (struct frame_facts){0};
    facts->kind = read_kind(frame, facts);
}

/* As rte_raw_cksum, for up to 256 KiB. It never widens a word, so its vectors hold twice as much.
 */
static uint16_t sum_words(const uint8_t *start, size_t bytes)
{
    uint32_t wrapped = 0, highs = 0;
    size_t count = bytes / sizeof(uint32_t);
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        uint32_t pair;
        memcpy(&pair, start + i * sizeof(pair), sizeof(pair));
        wrapped += pair;
        highs += pair >> 16;
    }
    uint32_t parts[] = {wrapped - (highs << 16), highs, 0};
    memcpy(&parts[2], start + count * sizeof(uint32_t), bytes % sizeof(uint32_t));
    return rte_raw_cksum(parts, sizeof(parts));
}

/* Of the segment and its pseudo-header, complemented: 0 if its own checksum is right. */
static VECTORISED uint16_t segment_sum(const struct frame_facts *facts)
{
    const uint8_t *start = (const uint8_t *)facts->tcp;
    uint32_t sum = sum_words(start, facts->packet + facts->packet_bytes - start);
    sum += is_ipv4(facts) ? rte_ipv4_phdr_cksum((const void *)facts->packet, 0)
                          : rte_ipv6_phdr_cksum((const void *)facts->packet, 0);
    return ~(sum + (sum >> 16));
}

bool frame_sum_is_right(const struct rte_mbuf *frame, const struct frame_facts *facts)
{
    /* "None" is a virtual NIC's word for data that is sound, and was never summed. */
    return frame->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_GOOD || segment_sum(facts) == 0;
}

void frame_add_sum(const struct frame_facts *facts)
{
    facts->tcp->cksum = 0;
    facts->tcp->cksum = segment_sum(facts);
}

void frame_offload(struct rte_mbuf *frame, const struct frame_facts *facts, uint16_t segment_bytes,
                   bool sums_ip_header)
{
    frame->l2_len = facts->packet - rte_pktmbuf_mtod(frame, uint8_t *);
    frame->l3_len = (uint8_t *)facts->tcp - facts->packet;
    frame->l4_len = (facts->tcp->data_off >> 4) * 4;
    frame->tso_segsz = segment_bytes;
    frame->ol_flags |= (is_ipv4(facts) ? RTE_MBUF_F_TX_IPV4 : RTE_MBUF_F_TX_IPV6) |
                       (segment_bytes ? RTE_MBUF_F_TX_TCP_SEG : 0) | RTE_MBUF_F_TX_TCP_CKSUM;
    if (segment_bytes && sums_ip_header) {
        frame->ol_flags |= RTE_MBUF_F_TX_IP_CKSUM;
        ((struct rte_ipv4_hdr *)facts->packet)->hdr_checksum = 0;
    }
    facts->tcp->cksum = is_ipv4(facts)
                            ? rte_ipv4_phdr_cksum((const void *)facts->packet, frame->ol_flags)
                            : rte_ipv6_phdr_cksum((const void *)facts->packet, frame->ol_flags);
}

void frame_add_tag(struct rte_mbuf *frame, uint16_t vlan)
{
    frame->vlan_tci = vlan;
    (void)rte_vlan_insert(&frame);
}

bool ip_prefix_holds(const struct ip_prefix *prefix, const struct in6_addr *address)
{
    unsigned bits = prefix->length + (IN6_IS_ADDR_V4MAPPED(&prefix->address) ? 96 : 0);
    const uint8_t *own = prefix->address.s6_addr, *other = address->s6_addr;
    return memcmp(own, other, bits / 8) == 0 &&
           (bits % 8 == 0 || (own[bits / 8] ^ other[bits / 8]) >> (8 - bits % 8) == 0);
}

bool ip_parse(const char *text, struct in6_addr *address)
{
    in_addr_t short_address;
    if (inet_pton(AF_INET, text, &short_address) != 1)
        return inet_pton(AF_INET6, text, address) == 1;
    *address = ip_mapped(short_address);
    return true;
}
