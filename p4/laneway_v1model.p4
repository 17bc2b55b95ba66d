// laneway for p4c-bm2-ss and other v1model targets.

#include <core.p4>
#include <v1model.p4>

#include "arch/v1model.p4"

#define REGISTER(cells) register<bit<32>>(cells)
#define REGISTER_READ(name, into, index) name.read(into, index)
#define SEND(port, queue) meta.egress_port = port; meta.egress_queue = queue

typedef bit<9> port_t;
typedef bit<3> queue_t;

#include "plain_stages.p4"

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t standard) {
#include "parser_states.p4"
}

control Laneway(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    Stages() stages;
    apply {
        meta.port = (bit<16>)standard.ingress_port;
        meta.verdict = VERDICT_DROP;
        if (standard.parser_error == error.NoError) {
            stages.apply(hdr, meta);
        }
        if (meta.verdict == VERDICT_DROP) {
            mark_to_drop(standard);
        } else {
            standard.egress_spec = meta.egress_port;
            standard.priority = meta.egress_queue;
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
