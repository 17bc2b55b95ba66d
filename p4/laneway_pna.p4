// laneway for p4c-dpdk. This build runs inside the target.

#include <core.p4>
#include <dpdk/pna.p4>

#define REGISTER(cells) Register<bit<32>, bit<32>>(cells)
#define REGISTER_READ(name, into, index) into = name.read(index)
#define COUNTER(cells) Counter<bit<64>, bit<32>>(cells, PNA_CounterType_t.PACKETS)
#define BYTE_COUNTER(cells) Counter<bit<64>, bit<32>>(cells, PNA_CounterType_t.PACKETS_AND_BYTES)
#define COUNT_BYTES(name, index, bytes) name.count(index, bytes)
#define BYTE_METER(cells) Meter<bit<32>>(cells, PNA_MeterType_t.BYTES)
// DPDK's green, yellow and red have the numbers of PNA's RED, GREEN and YELLOW.
#define METER_EXECUTE(name, index, bytes, into)                                         \
    PNA_MeterColor_t rotated = name.dpdk_execute(index, PNA_MeterColor_t.RED, bytes);   \
    if (rotated == PNA_MeterColor_t.RED) { into = COLOUR_GREEN; }                       \
    else if (rotated == PNA_MeterColor_t.GREEN) { into = COLOUR_YELLOW; }               \
    else { into = COLOUR_RED; }
#define SEND(port, queue) send_to_port(port); meta.egress_queue = queue

typedef PortId_t port_t;
typedef bit<8> queue_t;

#include "stages.p4"

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             in pna_main_parser_input_metadata_t input) {
#include "parser_states.p4"
}

control Pre(in headers_t hdr, inout metadata_t meta, in pna_pre_input_metadata_t input,
            inout pna_pre_output_metadata_t output) {
    apply {}
}

control Laneway(inout headers_t hdr, inout metadata_t meta, in pna_main_input_metadata_t input,
                inout pna_main_output_metadata_t output) {
    Stages() stages;
    apply {
        meta.port = (bit<16>)(PortIdUint_t)input.input_port;
        stages.apply(hdr, meta);
        if (meta.verdict == VERDICT_DROP) {
            drop_packet();
        }
        output.class_of_service = (ClassOfService_t)meta.egress_queue;
    }
}

control Deparse(packet_out packet, in headers_t hdr, in metadata_t meta,
                in pna_main_output_metadata_t output) {
    apply { packet.emit(hdr); }
}

PNA_NIC(Parse(), Pre(), Laneway(), Deparse()) main;
