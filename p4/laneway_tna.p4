// laneway for p4c's Tofino back end. Both stages are in the ingress, and frames skip the egress.

#include <core.p4>
#include <tna.p4>

#include "arch/tna.p4"

#define SEND(port, queue) meta.egress_port = port; meta.egress_queue = queue
#define LITTLE_ENDIAN(half) half[7:0] ++ half[15:8] ++ 16w0
// A register lies in one stage, which has room for the windows of this many queues.
#define MAX_QUEUES 4096

typedef PortId_t port_t;
typedef QueueId_t queue_t;
typedef bit<17> window_t;

#include "headers.p4"
#include "arch/tna_bitmaps.p4"

// The parser takes the old DSCP out of the checksum, and the deparser puts the new one in.
control RewriteDscp(inout headers_t hdr, inout metadata_t meta) {
    apply {
        hdr.ipv4.dscp_ecn[7:2] = meta.flow.dscp[5:0];
        meta.remarked = true;
    }
}

#include "stages.p4"

#define BEFORE_ETHERNET()    \
    packet.extract(arrival); \
    packet.advance(PORT_METADATA_SIZE); \
    meta.remarked = false
#define AFTER_IPV4()                                                          \
    partial.subtract({hdr.ipv4.version_length, hdr.ipv4.dscp_ecn, hdr.ipv4.checksum}); \
    meta.partial_checksum = partial.get()

parser Parse(packet_in packet, out headers_t hdr, out metadata_t meta,
             out ingress_intrinsic_metadata_t arrival) {
    Checksum() partial;
#include "parser_states.p4"
}

control Laneway(inout headers_t hdr, inout metadata_t meta, in ingress_intrinsic_metadata_t arrival,
                in ingress_intrinsic_metadata_from_parser_t parsed,
                inout ingress_intrinsic_metadata_for_deparser_t departure,
                inout ingress_intrinsic_metadata_for_tm_t queueing) {
    Stages() stages;
    apply {
        meta.port = (bit<16>)arrival.ingress_port;
        stages.apply(hdr, meta);
        queueing.ucast_egress_port = meta.egress_port;
        queueing.qid = meta.egress_queue;
        queueing.bypass_egress = 1;
        if (meta.verdict == VERDICT_DROP || parsed.parser_err != PARSER_ERROR_OK) {
            departure.drop_ctl = 1;
        }
    }
}

control Deparse(packet_out packet, inout headers_t hdr, in metadata_t meta,
                in ingress_intrinsic_metadata_for_deparser_t departure) {
    Checksum() whole;
    apply {
        if (meta.remarked) {
            hdr.ipv4.checksum =
                whole.update({hdr.ipv4.version_length, hdr.ipv4.dscp_ecn, meta.partial_checksum});
        }
        packet.emit(hdr);
    }
}

struct nothing_t {}

parser ParseNothing(packet_in packet, out nothing_t hdr, out nothing_t meta,
                    out egress_intrinsic_metadata_t leaving) {
    state start {
        packet.extract(leaving);
        transition accept;
    }
}

control NoEgress(inout nothing_t hdr, inout nothing_t meta) {
    apply {}
}

control DeparseNothing(packet_out packet, inout nothing_t hdr, in nothing_t meta) {
    apply {}
}

Pipeline(Parse(), Laneway(), Deparse(), ParseNothing(), NoEgress(), DeparseNothing()) pipe;
Switch(pipe) main;
