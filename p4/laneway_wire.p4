// The wire stage, for a P4 program of your own. It forwards nothing, and knows none of your headers.
// Include one of arch/*.p4 first. switch.p4 is an example.

#ifndef LANEWAY_SLOTS
#define LANEWAY_SLOTS 4 // how many targets may share the device
#endif

#define LANEWAY_NAME(name) .laneway_##name
#define LANEWAY_SLOT_KEY flow.slot : exact @name("slot");

#include "wire/flow.p4"
#include "wire/stage.p4"

// One whole TCP segment, as you parsed it. Only the addresses of its own family are read.
struct laneway_segment_t {
    bit<16> port; // on which it came
    bool is_tagged;
    bit<12> vlan;
    bool is_ipv4;
    bit<32> source_v4;
    bit<32> destination_v4;
    bit<128> source_v6;
    bit<128> destination_v6;
    bit<16> source_tcp;
    bit<16> destination_tcp;
}

enum laneway_queue_t { OTHER_TRAFFIC, THROUGHPUT, LATENCY, DISCARD }

#define LANEWAY_END_TABLE(table_name, address, tcp_port)  \
    LANEWAY_NAMED(table_name)                             \
    table table_name {                                    \
        key = {                                           \
            address : exact @name("target");              \
            tcp_port : exact @name("target_tcp");         \
        }                                                 \
        actions = { nvme_tcp; @defaultonly NoAction; }    \
        const default_action = NoAction;                  \
        size = 64 * LANEWAY_SLOTS;                        \
    }

// Other traffic keeps its DSCP. If it changes in an IPv4 header, the checksum is yours to update.
control LanewayWire(in laneway_segment_t segment, inout bit<6> dscp, out laneway_queue_t queue) {
    LanewayStage() stage;
    laneway_flow_t flow;

    LANEWAY_NAMED(nvme_tcp)
    action nvme_tcp(bit<8> slot, bit<16> tenant) {
        flow.slot = slot;
        flow.tenant = tenant; // for a frame that nothing classifies
    }
    // A table is applied once for a frame, so each direction has its own.
    LANEWAY_END_TABLE(to_target_v4, segment.destination_v4, segment.destination_tcp)
    LANEWAY_END_TABLE(from_target_v4, segment.source_v4, segment.source_tcp)
    LANEWAY_END_TABLE(to_target_v6, segment.destination_v6, segment.destination_tcp)
    LANEWAY_END_TABLE(from_target_v6, segment.source_v6, segment.source_tcp)

    action take_ends(in bit<32> host_v4, in bit<128> host_v6, in bit<16> host_tcp,
                     in bit<32> target_v4, in bit<128> target_v6, in bit<16> target_tcp) {
        flow.host_v4 = host_v4;
        flow.host_high = host_v6[127:64];
        flow.host_low = host_v6[63:0];
        flow.host_tcp = host_tcp;
        flow.target_v4 = target_v4;
        flow.target_high = target_v6[127:64];
        flow.target_low = target_v6[63:0];
        flow.target_tcp = target_tcp;
    }

    apply {
        bool to_target = false;
        flow = {...};
        flow.lane = LANE_THROUGHPUT;
        if (segment.is_ipv4) {
            if (to_target_v4.apply().hit) {
                to_target = true;
            } else {
                from_target_v4.apply();
            }
        } else if (to_target_v6.apply().hit) {
            to_target = true;
        } else {
            from_target_v6.apply();
        }

        queue = laneway_queue_t.OTHER_TRAFFIC;
        if (flow.slot != 0) {
            if (to_target) {
                take_ends(segment.source_v4, segment.source_v6, segment.source_tcp,
                          segment.destination_v4, segment.destination_v6, segment.destination_tcp);
            } else {
                take_ends(segment.destination_v4, segment.destination_v6, segment.destination_tcp,
                          segment.source_v4, segment.source_v6, segment.source_tcp);
            }
            flow.port = segment.port;
            flow.vlan = segment.is_tagged ? (bit<16>)segment.vlan : VLAN_NONE;
            flow.dscp = (bit<8>)dscp;
            stage.apply(flow, segment.is_ipv4);
            dscp = flow.dscp[5:0];
            if (flow.granted_lane == LANE_LATENCY) {
                queue = laneway_queue_t.LATENCY;
            } else if (flow.granted_lane == LANE_DISCARDED) {
                queue = laneway_queue_t.DISCARD;
            } else {
                queue = laneway_queue_t.THROUGHPUT;
            }
        }
    }
}
