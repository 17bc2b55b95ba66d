// The body of each wrapper's parser: p4c-dpdk has no subparsers.

state start {
    BEFORE_ETHERNET();
    packet.extract(hdr.ethernet);
    transition select(hdr.ethernet.ethertype) {
        ETHERTYPE_PDU: parse_pdu;
        ETHERTYPE_IPV4: parse_ipv4;
        ETHERTYPE_IPV6: parse_ipv6;
        ETHERTYPE_VLAN: parse_vlan;
        default: accept;
    }
}

state parse_vlan {
    packet.extract(hdr.vlan);
    transition select(hdr.vlan.ethertype) {
        ETHERTYPE_IPV4: parse_ipv4;
        ETHERTYPE_IPV6: parse_ipv6;
        default: accept;
    }
}

// Only a fragment's first piece has ports, so every piece is left as other traffic, in order.
state parse_ipv4 {
    packet.extract(hdr.ipv4);
    transition select(hdr.ipv4.protocol, hdr.ipv4.flags_offset) {
        (PROTOCOL_TCP, 0 &&& 0x3FFF): check_ipv4_length;
        default: accept;
    }
}

state check_ipv4_length {
    transition select(hdr.ipv4.version_length) {
        0x45: parse_tcp;
        0x46 &&& 0xFE: parse_ipv4_options;
        0x48 &&& 0xF8: parse_ipv4_options;
        default: accept;
    }
}

state parse_ipv4_options {
    packet.extract(hdr.ipv4_options, ((bit<32>)hdr.ipv4.version_length[3:0] - 5) << 5);
    transition parse_tcp;
}

state parse_ipv6 {
    packet.extract(hdr.ipv6);
    transition select(hdr.ipv6.next_header, hdr.ipv6.version_class) {
        (PROTOCOL_TCP, 0x6000 &&& 0xF000): parse_tcp;
        default: accept;
    }
}

state parse_tcp {
    packet.extract(hdr.tcp);
    transition accept;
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
