// Headers and metadata. Fields are whole bytes, at most 64 bits, as p4c-dpdk needs.

const bit<16> ETHERTYPE_PDU = 0x88B5; // IEEE 802 local experimental

// What the target asks of the PDU stage.
const bit<8> EVENT_PDU = 0;
const bit<8> EVENT_TICK = 1;  // release what the window named by the CID holds
const bit<8> EVENT_RESET = 2; // forget that window: the queue's number has a new owner

// What the stage answers, in the shim.
const bit<8> NOTE_RELEASE_DUE = 1; // this response ended a window that still holds others

const bit<8> PDU_CAPSULE_CMD = 4;
const bit<8> PDU_CAPSULE_RESP = 5;

const bit<8> TAG_VALID = 1;
const bit<8> TAG_LATENCY = 2;
const bit<8> TAG_WINDOWED = 4;
const bit<8> TAG_DRAIN = 8;

// Where a frame goes. The wrappers turn a verdict into a port.
const bit<8> VERDICT_DROP = 0;
const bit<8> VERDICT_HOST = 1;
const bit<8> VERDICT_LATENCY = 2;
const bit<8> VERDICT_THROUGHPUT = 3;

#define PORT_HOST 0
#define PORT_LATENCY 1
#define PORT_THROUGHPUT 2

#define MAX_QUEUES 4096
#define MAX_TENANTS 256
#define WINDOWS_PER_QUEUE 32

header ethernet_t {
    bit<48> destination;
    bit<48> source;
    bit<16> ethertype;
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
    shim_t shim;
    pdu_common_t pdu;
    command_t command;
    response_t response;
}

struct metadata_t {
    bit<8> verdict;
    bit<8> tenant;
    bit<8> extension; // 1 once the queue's controller has enabled it
    bit<8> best_lane; // TAG_LATENCY or 0
    bit<8> coalesce;
}
