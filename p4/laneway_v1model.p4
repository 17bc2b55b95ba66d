// laneway for p4c-bm2-ss and other v1model targets.

#include <core.p4>
#include <v1model.p4>

#define REGISTER(cells) register<bit<32>>(cells)
#define REGISTER_READ(name, into, index) name.read(into, index)
#define COUNTER(cells) counter(cells, CounterType.packets)

#include "headers.p4"
#include "pdu_stage.p4"

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t standard) {
#include "parser_states.p4"
}

control Laneway(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    PduStage() pdu;
    apply {
        pdu.apply(hdr, meta);
        if (meta.verdict == VERDICT_THROUGHPUT) {
            standard.egress_spec = PORT_THROUGHPUT;
        } else if (meta.verdict == VERDICT_LATENCY) {
            standard.egress_spec = PORT_LATENCY;
        } else if (meta.verdict == VERDICT_HOST) {
            standard.egress_spec = PORT_HOST;
        } else {
            mark_to_drop(standard);
        }
    }
}

control NoEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    apply {}
}

control NoChecksum(inout headers_t hdr, inout metadata_t meta) {
    apply {}
}

control Deparse(packet_out packet, in headers_t hdr) {
    apply { packet.emit(hdr); }
}

V1Switch(Parse(), NoChecksum(), Laneway(), NoEgress(), NoChecksum(), Deparse()) main;
