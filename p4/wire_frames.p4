// The wire stage on laneway's own headers. A port's role says which end of a flow sends.
// It changes nothing but the DSCP, and the IPv4 checksum that covers it.

// This program has the device to itself, and serves one target.
#define LANEWAY_NAME(name) .name
#define LANEWAY_SLOT_KEY
#define LANEWAY_SLOTS 1

#include "wire/stage.p4"

control WireFrames(inout headers_t hdr, inout metadata_t meta) {
    LanewayStage() wire;
    RewriteDscp() rewrite_dscp;

    @name(".other_frames") LANEWAY_COUNTER(MAX_PORTS) other_frames;

    @name(".nvme_tcp")
    action nvme_tcp() { meta.verdict = VERDICT_THROUGHPUT; }
    @name(".listener")
    table listener {
        key = { meta.flow.target_tcp : exact @name("target_tcp"); }
        actions = { nvme_tcp; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 64;
    }

    apply {
        meta.verdict = VERDICT_OTHER;
        meta.flow.port = (bit<16>)meta.port;
        meta.flow.tenant = 0;
        meta.flow.lane = LANE_THROUGHPUT;
        if (hdr.tcp.isValid()) {
            if (meta.role == ROLE_HOSTS) {
                meta.flow.host_tcp = hdr.tcp.source;
                meta.flow.target_tcp = hdr.tcp.destination;
            } else {
                meta.flow.host_tcp = hdr.tcp.destination;
                meta.flow.target_tcp = hdr.tcp.source;
            }
            listener.apply();
        }
        if (hdr.ipv4.isValid()) {
            meta.flow.dscp = (bit<8>)hdr.ipv4.dscp_ecn[7:2];
            meta.flow.frame_bytes = (bit<32>)hdr.ipv4.total_length + 14;
            if (meta.role == ROLE_HOSTS) {
                meta.flow.host_v4 = hdr.ipv4.source;
                meta.flow.target_v4 = hdr.ipv4.destination;
            } else {
                meta.flow.host_v4 = hdr.ipv4.destination;
                meta.flow.target_v4 = hdr.ipv4.source;
            }
        } else if (hdr.ipv6.isValid()) {
            meta.flow.dscp = (bit<8>)hdr.ipv6.version_class[11:6];
            meta.flow.frame_bytes = (bit<32>)hdr.ipv6.payload_length + 54;
            if (meta.role == ROLE_HOSTS) {
                meta.flow.host_high = hdr.ipv6.source_high;
                meta.flow.host_low = hdr.ipv6.source_low;
                meta.flow.target_high = hdr.ipv6.destination_high;
                meta.flow.target_low = hdr.ipv6.destination_low;
            } else {
                meta.flow.host_high = hdr.ipv6.destination_high;
                meta.flow.host_low = hdr.ipv6.destination_low;
                meta.flow.target_high = hdr.ipv6.source_high;
                meta.flow.target_low = hdr.ipv6.source_low;
            }
        }
        if (hdr.vlan.isValid()) {
            meta.flow.vlan = hdr.vlan.priority_id & 0x0FFF;
            meta.flow.frame_bytes = meta.flow.frame_bytes + 4;
        } else {
            meta.flow.vlan = VLAN_NONE;
        }

        if (meta.verdict == VERDICT_OTHER) {
            other_frames.count(LANEWAY_INDEX((bit<16>)meta.port));
        } else {
            wire.apply(meta.flow, hdr.ipv4.isValid());
            meta.verdict = meta.flow.granted_lane;
            if (hdr.ipv4.isValid()) {
                rewrite_dscp.apply(hdr, meta);
            } else {
                hdr.ipv6.version_class[11:6] = meta.flow.dscp[5:0];
            }
        }
    }
}
