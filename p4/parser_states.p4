// The body of each wrapper's parser: p4c-dpdk has no subparsers.

state start {
    packet.extract(hdr.ethernet);
    transition select(hdr.ethernet.ethertype) {
        ETHERTYPE_PDU: parse_pdu;
        default: accept;
    }
}

state parse_pdu {
    packet.extract(hdr.shim);
    packet.extract(hdr.pdu);
    transition select(hdr.pdu.pdu_type) {
        PDU_CAPSULE_CMD: parse_command;
        PDU_CAPSULE_RESP: parse_response;
        default: accept;
    }
}

state parse_command {
    packet.extract(hdr.command);
    transition accept;
}

state parse_response {
    packet.extract(hdr.response);
    transition accept;
}
