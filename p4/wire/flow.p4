// What the wire stage knows of a frame of NVMe/TCP. It never sees a header.

const bit<8> LANE_DISCARDED = 0;
const bit<8> LANE_LATENCY = 2;
const bit<8> LANE_THROUGHPUT = 3;

const bit<16> VLAN_NONE = 0xFFFF;

#define COLOUR_GREEN 0
#define COLOUR_YELLOW 1
#define COLOUR_RED 2

#define LANEWAY_TENANTS 4097 // of one target, with 0 for none
#define LANEWAY_FLOWS 16384
#define LANEWAY_RULES 4096

// A dot keeps a name the same on every target. The includer says what LANEWAY_NAME adds to it.
#define LANEWAY_QUOTED(text) #text
#define LANEWAY_EXPANDED(text) LANEWAY_QUOTED(text)
#define LANEWAY_NAMED(plain) @name(LANEWAY_EXPANDED(LANEWAY_NAME(plain)))

// A flow is named by its host's and its target's ends, whichever sends.
struct laneway_flow_t {
    bit<32> host_v4;
    bit<32> target_v4;
    bit<16> host_tcp;
    bit<16> target_tcp;
    bit<64> host_high;
    bit<64> host_low;
    bit<64> target_high;
    bit<64> target_low;
    bit<16> port; // on which the frame came
    bit<8> dscp;
    bit<16> vlan;
    bit<32> frame_bytes; // only DPDK's counters and meters read it
    bit<8> slot;         // which target, on a shared device

    bit<16> tenant; // the cell of its counters and its meter
    bit<8> lane;    // that it asks for
    bit<8> colour;
    bit<8> granted_lane;
}
