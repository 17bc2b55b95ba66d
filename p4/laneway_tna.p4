// laneway for p4c's Tofino back end. Both stages are in the ingress, and frames skip the egress.

#include <core.p4>
#include <tna.p4>

#include "arch/tna.p4"

#define SEND_PARAMETERS , inout ingress_intrinsic_metadata_for_tm_t queueing
#define SEND(port, queue) queueing.ucast_egress_port = port; queueing.qid = queue
// The hash units can move bytes in ways that the ALUs cannot.
#define BY_ANY_MEANS @in_hash
#define LITTLE_ENDIAN(half) half[7:0] ++ half[15:8] ++ 16w0
// A register lies in one stage, which has room for the windows of this many queues.
#define MAX_QUEUES 4096

typedef PortId_t port_t;
typedef PortId_t port_number_t;
typedef QueueId_t queue_t;
typedef bit<17> window_t;

#include "headers.p4"
#include "arch/tna_bitmaps.p4"

// RFC 1624's update of the IPv4 checksum. The deparser does its additions.
control RewriteDscp(inout headers_t hdr, inout metadata_t meta) {
    apply {
        meta.inverse_version_length = ~hdr.ipv4.version_length;
        meta.inverse_dscp_ecn = ~hdr.ipv4.dscp_ecn;
        meta.inverse_checksum = ~hdr.ipv4.checksum;
        hdr.ipv4.dscp_ecn[7:2] = meta.flow.dscp[5:0];
        meta.remarked = true;
    }
}

#include "stages.p4"

#define BEFORE_ETHERNET()                \
    packet.extract(arrival);             \
    meta.port = arrival.ingress_port;    \
    meta.remarked = false;               \
    packet.advance(PORT_METADATA_SIZE)

parser Parse(packet_in packet, out headers_t hdr, out metadata_t meta,
             out ingress_intrinsic_metadata_t arrival) {
#include "parser_states.p4"
}

control Laneway(inout headers_t hdr, inout metadata_t meta, in ingress_intrinsic_metadata_t arrival,
                in ingress_intrinsic_metadata_from_parser_t parsed,
                inout ingress_intrinsic_metadata_for_deparser_t departure,
                inout ingress_intrinsic_metadata_for_tm_t queueing) {
    Stages() stages;
    apply {
        queueing.bypass_egress = 1;
        // The chip drops a frame that is sent to no port.
        if (parsed.parser_err == PARSER_ERROR_OK) {
            stages.apply(hdr, meta, queueing);
        }
    }
}

control Deparse(packet_out packet, inout headers_t hdr, in metadata_t meta,
                in ingress_intrinsic_metadata_for_deparser_t departure) {
    Checksum() whole;
    apply {
        if (meta.remarked) {
            hdr.ipv4.checksum = whole.update({meta.inverse_version_length, meta.inverse_dscp_ecn,
                                              meta.inverse_checksum, hdr.ipv4.version_length,
                                              hdr.ipv4.dscp_ecn});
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

// The compiler crashes if these two leave out a parameter that TNA calls optional.
control NoEgress(inout nothing_t hdr, inout nothing_t meta, in egress_intrinsic_metadata_t leaving,
                 in egress_intrinsic_metadata_from_parser_t parsed,
                 inout egress_intrinsic_metadata_for_deparser_t departure,
                 inout egress_intrinsic_metadata_for_output_port_t port) {
    apply {}
}

control DeparseNothing(packet_out packet, inout nothing_t hdr, in nothing_t meta,
                       in egress_intrinsic_metadata_for_deparser_t departure) {
    apply {}
}

Pipeline(Parse(), Laneway(), Deparse(), ParseNothing(), NoEgress(), DeparseNothing()) pipe;
Switch(pipe) main;
