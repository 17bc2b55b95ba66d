// Headers and metadata. Fields are whole bytes, at most 64 bits, as p4c-dpdk needs.

#include "wire/flow.p4"

const bit<16> ETHERTYPE_IPV4 = 0x0800;
const bit<16> ETHERTYPE_VLAN = 0x8100;
const bit<16> ETHERTYPE_IPV6 = 0x86DD;
const bit<16> ETHERTYPE_PDU = 0x88B5; // IEEE 802 local experimental
const bit<8> PROTOCOL_TCP = 6;

// What the target asks of the PDU stage.
const bit<8> EVENT_PDU = 0;
const bit<8> EVENT_TICK = 1;  // release what the window named by the CID holds
const bit<8> EVENT_RESET = 2; // forget that window: the queue's number has a new owner
const bit<8> EVENT_PROBE = 3; // say whose the queue is: the tenant in DW0, the extension in DW1

// What the stage answers, in the shim.
const bit<8> NOTE_RELEASE_DUE = 1; // this response ended a window that still holds others

const bit<8> PDU_CAPSULE_CMD = 4;
const bit<8> PDU_CAPSULE_RESP = 5;

const bit<8> TAG_VALID = 1;
const bit<8> TAG_LATENCY = 2;
const bit<8> TAG_WINDOWED = 4;
const bit<8> TAG_DRAIN = 8;

// What a stage makes of a frame. Steering turns a verdict into a port.
const bit<8> VERDICT_DROP = LANE_DISCARDED;
const bit<8> VERDICT_HOST = 1;
const bit<8> VERDICT_LATENCY = LANE_LATENCY;
const bit<8> VERDICT_THROUGHPUT = LANE_THROUGHPUT;
const bit<8> VERDICT_OTHER = 4; // not NVMe/TCP

// What one pass does with a cell of bitmaps. Each gives back what the cell had.
const bit<8> ACCESS_NONE = 0;
const bit<8> ACCESS_READ = 1;
const bit<8> ACCESS_SET = 2;
const bit<8> ACCESS_CLEAR = 3;
const bit<8> ACCESS_TAKE = 4; // clears every bit

// What is at the other end of a port.
const bit<8> ROLE_NONE = 0;
const bit<8> ROLE_HOSTS = 1;
const bit<8> ROLE_TARGET = 2;
const bit<8> ROLE_PDUS = 3;

// Port 0 is the TCP engine beside the pipeline. These are the ways back to it.
#define PORT_HOST 0
#define PORT_LATENCY 1
#define PORT_THROUGHPUT 2

#define MAX_PORTS 512
#define WINDOWS_PER_QUEUE 32
#define MAX_WINDOWS (MAX_QUEUES * WINDOWS_PER_QUEUE)

header ethernet_t {
    bit<48> destination;
    bit<48> source;
    bit<16> ethertype;
}

header vlan_t {
    bit<16> priority_id; // 3 bits of priority, 1 of drop eligibility, 12 of VLAN
    bit<16> ethertype;
}

header ipv4_t {
    bit<8> version_length;
    bit<8> dscp_ecn;
    bit<16> total_length;
    bit<16> identification;
    bit<16> flags_offset;
    bit<8> time_to_live;
    bit<8> protocol;
    bit<16> checksum;
    bit<32> source;
    bit<32> destination;
}

header ipv4_options_t {
    varbit<320> bytes;
}

header ipv6_t {
    bit<16> version_class; // 4 bits of version, 6 of DSCP, 2 of ECN, 4 of flow label
    bit<16> flow_label_low;
    bit<16> payload_length;
    bit<8> next_header;
    bit<8> hop_limit;
    bit<64> source_high;
    bit<64> source_low;
    bit<64> destination_high;
    bit<64> destination_low;
}

// A TCP header as far as its ports. The rest passes untouched.
header tcp_t {
    bit<16> source;
    bit<16> destination;
}

header shim_t {
    bit<16> queue;
    bit<8> event;
    bit<8> notes;
}

// NVMe is little-endian and P4 is not: a wider field below holds its bytes in reverse.
header pdu_common_t {
    bit<8> pdu_type;
    bit<8> flags;
    bit<8> header_length;
    bit<8> data_offset;
    bit<32> pdu_length;
}

// A submission entry as far as the tag. The rest passes untouched.
header command_t {
    bit<8> opcode;
    bit<8> flags;
    bit<8> cid_low;
    bit<8> cid_high;
    bit<32> nsid;
    bit<16> storage_tag;
    bit<8> tenant;
    bit<8> tag;
}

header response_t {
    bit<32> dw0;
    bit<32> dw1;
    bit<16> sq_head;
    bit<16> sq_id;
    bit<8> cid_low;
    bit<8> cid_high;
    bit<16> status;
}

struct headers_t {
    ethernet_t ethernet;
    vlan_t vlan;
    ipv4_t ipv4;
    ipv4_options_t ipv4_options;
    ipv6_t ipv6;
    tcp_t tcp;
    shim_t shim;
    pdu_common_t pdu;
    command_t command;
    response_t response;
}

struct metadata_t {
    port_number_t port; // on which the frame came
    bit<8> role;
    bit<8> verdict;
    port_t egress_port;
    queue_t egress_queue;

    // The PDU stage's.
    bit<16> tenant;
    bit<8> mark;      // what the tenant's commands claim in their one byte
    bit<8> extension; // 1 once the queue's controller has enabled it
    bit<8> best_lane; // TAG_LATENCY or 0
    bit<8> coalesce;

    // The wire stage's. The rest are for a target whose deparser updates checksums.
    laneway_flow_t flow;
    bool remarked;
    bit<8> inverse_version_length;
    bit<8> inverse_dscp_ecn;
    bit<16> inverse_checksum;
}
