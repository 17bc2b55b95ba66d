// A small learning switch for v1model, which gives NVMe/TCP to the wire stage on its way through.
// It is one broadcast domain, whatever the tags say, and must not be wired in a loop.

#include <core.p4>
#include <v1model.p4>

#include "arch/v1model.p4"
#include "laneway_wire.p4"

#define FLOOD_GROUP 1 // of all ports; `laneway p4 switch` makes it
#define STATIONS 32w65536

header ethernet_t {
    bit<48> destination;
    bit<48> source;
    bit<16> ethertype;
}

header vlan_t {
    bit<4> priority;
    bit<12> id;
    bit<16> ethertype;
}

header ipv4_t {
    bit<8> version_length;
    bit<6> dscp;
    bit<2> ecn;
    bit<32> length_identification;
    bit<2> flags;
    bit<14> fragment;
    bit<8> time_to_live;
    bit<8> protocol;
    bit<16> checksum;
    bit<32> source;
    bit<32> destination;
}

header ipv6_t {
    bit<4> version;
    bit<6> dscp;
    bit<38> ecn_label_length;
    bit<8> next_header;
    bit<8> hop_limit;
    bit<128> source;
    bit<128> destination;
}

header tcp_t {
    bit<16> source;
    bit<16> destination;
}

struct headers_t {
    ethernet_t ethernet;
    vlan_t vlan;
    ipv4_t ipv4;
    ipv6_t ipv6;
    tcp_t tcp;
}

struct metadata_t {
    bit<16> old_word; // the first of the IPv4 header
    bit<16> old_checksum;
    bool remarked;
}

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t standard) {
    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ethertype) {
            0x8100: parse_vlan;
            0x0800: parse_ipv4;
            0x86DD: parse_ipv6;
            default: accept;
        }
    }
    state parse_vlan {
        packet.extract(hdr.vlan);
        transition select(hdr.vlan.ethertype) {
            0x0800: parse_ipv4;
            0x86DD: parse_ipv6;
            default: accept;
        }
    }
    state parse_ipv4 {
        packet.extract(hdr.ipv4);
        transition select(hdr.ipv4.version_length, hdr.ipv4.fragment, hdr.ipv4.protocol) {
            (0x45, 0, 6): parse_tcp;
            default: accept;
        }
    }
    state parse_ipv6 {
        packet.extract(hdr.ipv6);
        transition select(hdr.ipv6.next_header) {
            6: parse_tcp;
            default: accept;
        }
    }
    state parse_tcp {
        packet.extract(hdr.tcp);
        transition accept;
    }
}

// A cell has a station's address and its port. Two that share a cell get each other's flooded.
control Forward(in ethernet_t ethernet, inout standard_metadata_t standard) {
    register<bit<57>>(STATIONS) stations;

    apply {
        bit<32> cell;
        bit<57> station;
        if (ethernet.source[40:40] == 0) {
            hash(cell, HashAlgorithm.crc16, 32w0, {ethernet.source}, STATIONS);
            stations.write(cell, ethernet.source ++ standard.ingress_port);
        }
        hash(cell, HashAlgorithm.crc16, 32w0, {ethernet.destination}, STATIONS);
        stations.read(station, cell);
        if (station[56:9] == ethernet.destination) {
            standard.egress_spec = station[8:0];
        } else {
            standard.mcast_grp = FLOOD_GROUP;
        }
    }
}

control Switching(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    Forward() forward;
    LanewayWire() laneway;

    apply {
        forward.apply(hdr.ethernet, standard);
        if (hdr.tcp.isValid()) {
            bit<6> dscp = hdr.ipv4.isValid() ? hdr.ipv4.dscp : hdr.ipv6.dscp;
            laneway_queue_t queue;
            laneway_segment_t segment;
            segment.port = (bit<16>)standard.ingress_port;
            segment.is_tagged = hdr.vlan.isValid();
            segment.vlan = hdr.vlan.id;
            segment.is_ipv4 = hdr.ipv4.isValid();
            segment.source_v4 = hdr.ipv4.source;
            segment.destination_v4 = hdr.ipv4.destination;
            segment.source_v6 = hdr.ipv6.source;
            segment.destination_v6 = hdr.ipv6.destination;
            segment.source_tcp = hdr.tcp.source;
            segment.destination_tcp = hdr.tcp.destination;
            laneway.apply(segment, dscp, queue);
            if (hdr.ipv6.isValid()) {
                hdr.ipv6.dscp = dscp;
            } else if (dscp != hdr.ipv4.dscp) {
                meta = {~(hdr.ipv4.version_length ++ hdr.ipv4.dscp ++ hdr.ipv4.ecn),
                        ~hdr.ipv4.checksum, true};
                hdr.ipv4.dscp = dscp;
            }
            if (queue == laneway_queue_t.LATENCY) {
                standard.priority = 1;
            } else if (queue == laneway_queue_t.DISCARD) {
                mark_to_drop(standard);
            }
        }
    }
}

control NeverBack(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    apply {
        if (standard.egress_port == standard.ingress_port) {
            mark_to_drop(standard);
        }
    }
}

control NoChecksum(inout headers_t hdr, inout metadata_t meta) {
    apply {}
}

// RFC 1624's update, from the complements of what the header had.
control UpdateChecksum(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(meta.remarked,
                        {meta.old_checksum, meta.old_word, hdr.ipv4.version_length, hdr.ipv4.dscp,
                         hdr.ipv4.ecn},
                        hdr.ipv4.checksum, HashAlgorithm.csum16);
    }
}

control Deparse(packet_out packet, in headers_t hdr) {
    apply { packet.emit(hdr); }
}

V1Switch(Parse(), NoChecksum(), Switching(), NeverBack(), UpdateChecksum(), Deparse()) main;
