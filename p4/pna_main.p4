// The program in PNA's package, for laneway_pna.p4 and laneway_dpdk.p4.

#define REGISTER(cells) Register<bit<32>, bit<32>>(cells)
#define REGISTER_READ(name, into, index) into = name.read(index)
#define SEND(port, queue) send_to_port(port); meta.egress_queue = queue

typedef PortId_t port_t;
typedef bit<8> queue_t;

#include "plain_stages.p4"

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
        meta.verdict = VERDICT_DROP;
        if (PARSED_WHOLE(input)) {
            stages.apply(hdr, meta);
        }
        if (meta.verdict == VERDICT_DROP) {
            drop_packet();
        }
        output.class_of_service = (ClassOfService_t)(ClassOfServiceUint_t)meta.egress_queue;
    }
}

control Deparse(packet_out packet, in headers_t hdr, in metadata_t meta,
                in pna_main_output_metadata_t output) {
    apply { packet.emit(hdr); }
}

PNA_NIC(Parse(), Pre(), Laneway(), Deparse()) main;
