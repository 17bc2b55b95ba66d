// The wire stage: classifies NVMe/TCP frames, meters their tenant, and marks their lane.
// It changes nothing but the DSCP, and the IPv4 checksum that covers it.

#include "wire_classify.p4"

control WireStage(inout headers_t hdr, inout metadata_t meta) {
    Classify() classify;

    @name(".tenant_rate") BYTE_METER(MAX_TENANTS) tenant_rate;
    @name(".latency_frames") BYTE_COUNTER(MAX_TENANTS) latency_frames;
    @name(".throughput_frames") BYTE_COUNTER(MAX_TENANTS) throughput_frames;
    @name(".over_rate_frames") COUNTER(MAX_TENANTS) over_rate_frames;
    @name(".demoted_frames") COUNTER(MAX_TENANTS) demoted_frames;
    @name(".other_frames") COUNTER(MAX_PORTS) other_frames;

    @name(".nvme_tcp")
    action nvme_tcp() { meta.verdict = VERDICT_THROUGHPUT; }
    @name(".listener")
    table listener {
        key = { meta.target_tcp : exact @name("target_tcp"); }
        actions = { nvme_tcp; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 64;
    }

    @name(".mark")
    action mark(bit<8> lane, bit<8> dscp) {
        meta.verdict = lane;
        meta.dscp = dscp & 63;
    }
    @name(".discard")
    action discard() { meta.verdict = VERDICT_DROP; }
    @name(".marking")
    table marking {
        key = {
            meta.lane : exact @name("lane");
            meta.colour : exact @name("colour");
        }
        actions = { mark; discard; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 8;
    }

    apply {
        meta.verdict = VERDICT_OTHER;
        if (hdr.tcp.isValid()) {
            if (meta.role == ROLE_HOSTS) {
                meta.host_tcp = hdr.tcp.source;
                meta.target_tcp = hdr.tcp.destination;
            } else {
                meta.host_tcp = hdr.tcp.destination;
                meta.target_tcp = hdr.tcp.source;
            }
            listener.apply();
        }
        if (meta.verdict == VERDICT_OTHER) {
            other_frames.count((bit<32>)meta.port);
            return;
        }

        if (hdr.ipv4.isValid()) {
            meta.dscp = hdr.ipv4.dscp_ecn >> 2;
            meta.frame_bytes = (bit<32>)hdr.ipv4.total_length + 14;
        } else {
            meta.dscp = (bit<8>)((hdr.ipv6.version_class >> 6) & 63);
            meta.frame_bytes = (bit<32>)hdr.ipv6.payload_length + 54;
        }
        if (hdr.vlan.isValid()) {
            meta.frame_bytes = meta.frame_bytes + 4;
        }
        classify.apply(hdr, meta);

        bit<32> tenant_index = (bit<32>)meta.tenant;
        METER_EXECUTE(tenant_rate, tenant_index, meta.frame_bytes, meta.colour);
        if (meta.colour != COLOUR_GREEN) {
            over_rate_frames.count(tenant_index);
        }
        marking.apply();
        if (meta.verdict == VERDICT_DROP) {
            return;
        }
        if (meta.verdict == VERDICT_LATENCY) {
            COUNT_BYTES(latency_frames, tenant_index, meta.frame_bytes);
        } else {
            COUNT_BYTES(throughput_frames, tenant_index, meta.frame_bytes);
            if (meta.lane == LANE_LATENCY) {
                demoted_frames.count(tenant_index);
            }
        }

        if (hdr.ipv4.isValid()) {
            bit<8> dscp_ecn = (meta.dscp << 2) | (hdr.ipv4.dscp_ecn & 3);
            if (dscp_ecn != hdr.ipv4.dscp_ecn) {
                // RFC 1624's update: it needs no pass over options, and a bad checksum stays bad.
                bit<32> sum = ((bit<32>)hdr.ipv4.checksum ^ 0xFFFF) + (bit<32>)dscp_ecn;
                sum = sum + ((bit<32>)hdr.ipv4.dscp_ecn ^ 0xFFFF);
                if (sum > 0xFFFF) {
                    sum = sum - 0xFFFF;
                }
                if (sum > 0xFFFF) {
                    sum = sum - 0xFFFF;
                }
                hdr.ipv4.checksum = (bit<16>)(sum ^ 0xFFFF);
                hdr.ipv4.dscp_ecn = dscp_ecn;
            }
        } else {
            hdr.ipv6.version_class = (hdr.ipv6.version_class & 0xF03F) | ((bit<16>)meta.dscp << 6);
        }
    }
}
