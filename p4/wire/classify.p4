// The wire stage's first step: whose NVMe/TCP flow a frame belongs to, and in which lane.
// The first of flow, subnet, VLAN and trusted DSCP that has an entry decides.

control LanewayClassify(inout laneway_flow_t flow, in bool is_ipv4) {
    LANEWAY_NAMED(classify)
    action classify(bit<16> tenant, bit<8> lane) {
        flow.tenant = tenant;
        flow.lane = lane;
    }

    LANEWAY_NAMED(flow_v4)
    table flow_v4 {
        key = {
            flow.host_v4 : exact @name("host");
            flow.target_v4 : exact @name("target");
            flow.host_tcp : exact @name("host_tcp");
            flow.target_tcp : exact @name("target_tcp");
        }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = LANEWAY_FLOWS;
    }

    LANEWAY_NAMED(flow_v6)
    table flow_v6 {
        key = {
            flow.host_high : exact @name("host_high");
            flow.host_low : exact @name("host_low");
            flow.target_high : exact @name("target_high");
            flow.target_low : exact @name("target_low");
            flow.host_tcp : exact @name("host_tcp");
            flow.target_tcp : exact @name("target_tcp");
        }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = LANEWAY_FLOWS;
    }

    LANEWAY_NAMED(subnet_v4)
    table subnet_v4 {
        key = {
            LANEWAY_SLOT_KEY
            flow.host_v4 : lpm @name("host");
        }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = LANEWAY_RULES;
    }

    // A key has at most 64 bits, so prefixes longer than that have a table of their own.
    LANEWAY_NAMED(subnet_v6_long)
    table subnet_v6_long {
        key = {
            LANEWAY_SLOT_KEY
            flow.host_high : exact @name("host_high");
            flow.host_low : lpm @name("host_low");
        }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = LANEWAY_RULES;
    }

    LANEWAY_NAMED(subnet_v6)
    table subnet_v6 {
        key = {
            LANEWAY_SLOT_KEY
            flow.host_high : lpm @name("host_high");
        }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = LANEWAY_RULES;
    }

    LANEWAY_NAMED(vlan)
    table vlan {
        key = {
            LANEWAY_SLOT_KEY
            flow.vlan : exact @name("vlan");
        }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = LANEWAY_RULES;
    }

    LANEWAY_NAMED(trusted_dscp)
    table trusted_dscp {
        key = {
            LANEWAY_SLOT_KEY
            flow.port : exact @name("port");
            flow.dscp : exact @name("dscp");
        }
        actions = { classify; @defaultonly NoAction; }
        const default_action = NoAction;
        size = LANEWAY_RULES;
    }

    apply {
        bool found = true;
        if (is_ipv4) {
            if (flow_v4.apply().miss) {
                if (subnet_v4.apply().miss) {
                    found = false;
                }
            }
        } else if (flow_v6.apply().miss) {
            if (subnet_v6_long.apply().miss) {
                if (subnet_v6.apply().miss) {
                    found = false;
                }
            }
        }
        if (!found) {
            if (vlan.apply().miss) {
                trusted_dscp.apply();
            }
        }
    }
}
