// RFC 1624's update of the IPv4 checksum. It needs no pass over options, and a bad sum stays bad.

control RewriteDscp(inout headers_t hdr, inout metadata_t meta) {
    apply {
        bit<8> dscp_ecn = (meta.flow.dscp << 2) | (hdr.ipv4.dscp_ecn & 3);
        if (dscp_ecn != hdr.ipv4.dscp_ecn) {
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
    }
}
