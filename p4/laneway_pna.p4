// laneway for p4c-dpdk. This build runs inside the target.

#include <core.p4>
#include <dpdk/pna.p4>

#define REGISTER(cells) Register<bit<32>, bit<32>>(cells)
#define REGISTER_READ(name, into, index) into = name.read(index)
#define COUNTER(cells) Counter<bit<64>, bit<32>>(cells, PNA_CounterType_t.PACKETS)

#include "headers.p4"
#include "pdu_stage.p4"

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
    PduStage() pdu;
    apply {
        pdu.apply(hdr, meta);
        if (meta.verdict == VERDICT_THROUGHPUT) {
            send_to_port((PortId_t)PORT_THROUGHPUT);
        } else if (meta.verdict == VERDICT_LATENCY) {
            send_to_port((PortId_t)PORT_LATENCY);
        } else if (meta.verdict == VERDICT_HOST) {
            send_to_port((PortId_t)PORT_HOST);
        } else {
            drop_packet();
        }
    }
}

control Deparse(packet_out packet, in headers_t hdr, in metadata_t meta,
                in pna_main_output_metadata_t output) {
    apply { packet.emit(hdr); }
}

PNA_NIC(Parse(), Pre(), Laneway(), Deparse()) main;
