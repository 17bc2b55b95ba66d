// The wire stage's first step: whose NVMe/TCP flow a frame belongs to, and in which lane.
// The first of flow, subnet, VLAN and trusted DSCP that has an entry decides.

control Classify(in headers_t hdr, inout metadata_t meta) {
    @name(".classify")
    action classify(bit<16> tenant, bit<8> lane) {
        meta.tenant = tenant;
        meta.lane = lane;
    }

    @name(".flow_v4")
    table flow_v4 {
        key = {
            meta.host_v4 : exact @name("host");
            meta.target_v4 : exact @name("target");
            meta.host_tcp : exact @name("host_tcp");
            meta.target_tcp : exact @name("target_tcp");
        }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_QUEUES;
    }

    @name(".flow_v6")
    table flow_v6 {
        key = {
            meta.host_high : exact @name("host_high");
            meta.host_low : exact @name("host_low");
            meta.target_high : exact @name("target_high");
            meta.target_low : exact @name("target_low");
            meta.host_tcp : exact @name("host_tcp");
            meta.target_tcp : exact @name("target_tcp");
        }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_QUEUES;
    }

    @name(".subnet_v4")
    table subnet_v4 {
        key = { meta.host_v4 : lpm @name("host"); }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_RULES;
    }

    // A key has at most 64 bits, so prefixes longer than that have a table of their own.
    @name(".subnet_v6_long")
    table subnet_v6_long {
        key = {
            meta.host_high : exact @name("host_high");
            meta.host_low : lpm @name("host_low");
        }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_RULES;
    }

    @name(".subnet_v6")
    table subnet_v6 {
        key = { meta.host_high : lpm @name("host_high"); }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_RULES;
    }

    @name(".vlan")
    table vlan {
        key = { meta.vlan : exact @name("vlan"); }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 4096;
    }

    @name(".trusted_dscp")
    table trusted_dscp {
        key = {
            meta.port : exact @name("port");
            meta.dscp : exact @name("dscp");
        }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_RULES;
    }

    apply {
        meta.lane = LANE_THROUGHPUT;
        if (hdr.ipv4.isValid()) {
            if (meta.role == ROLE_HOSTS) {
                meta.host_v4 = hdr.ipv4.source;
                meta.target_v4 = hdr.ipv4.destination;
            } else {
                meta.host_v4 = hdr.ipv4.destination;
                meta.target_v4 = hdr.ipv4.source;
            }
            if (flow_v4.apply().hit) {
                return;
            }
            if (subnet_v4.apply().hit) {
                return;
            }
        } else {
            if (meta.role == ROLE_HOSTS) {
                meta.host_high = hdr.ipv6.source_high;
                meta.host_low = hdr.ipv6.source_low;
                meta.target_high = hdr.ipv6.destination_high;
                meta.target_low = hdr.ipv6.destination_low;
            } else {
                meta.host_high = hdr.ipv6.destination_high;
                meta.host_low = hdr.ipv6.destination_low;
                meta.target_high = hdr.ipv6.source_high;
                meta.target_low = hdr.ipv6.source_low;
            }
            if (flow_v6.apply().hit) {
                return;
            }
            if (subnet_v6_long.apply().hit) {
                return;
            }
            if (subnet_v6.apply().hit) {
                return;
            }
        }
        if (hdr.vlan.isValid()) {
            meta.vlan = hdr.vlan.priority_id & 0x0FFF;
            if (vlan.apply().hit) {
                return;
            }
        }
        trusted_dscp.apply();
    }
}
