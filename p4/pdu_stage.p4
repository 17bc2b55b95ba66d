// The PDU stage: tags and steers commands, and holds or releases their completions.

#define MAX_WINDOWS (MAX_QUEUES * WINDOWS_PER_QUEUE)
#define DW1_COALESCED 0x01000000 // 1, little-endian

control PduStage(inout headers_t hdr, inout metadata_t meta) {
    // One cell per window of each queue. Bitmaps are kept in the byte order of DW0.
    REGISTER(MAX_WINDOWS) running; // slots seen and not yet complete
    REGISTER(MAX_WINDOWS) held;    // slots that succeeded and are not yet reported
    REGISTER(MAX_WINDOWS) filling; // 1 until the window's drain

    @name(".latency_commands") COUNTER(MAX_TENANTS) latency_commands;
    @name(".throughput_commands") COUNTER(MAX_TENANTS) throughput_commands;
    @name(".forged_tenants") COUNTER(MAX_TENANTS) forged_tenants;
    @name(".lowered_lanes") COUNTER(MAX_TENANTS) lowered_lanes;
    @name(".coalesced_commands") COUNTER(MAX_TENANTS) coalesced_commands;
    @name(".coalesced_responses") COUNTER(MAX_TENANTS) coalesced_responses;

    @name(".bind")
    action bind(bit<16> tenant, bit<8> mark, bit<8> extension) {
        meta.tenant = tenant;
        meta.mark = mark;
        meta.extension = extension;
    }
    @name(".queue_tenant")
    table queue_tenant {
        key = { hdr.shim.queue : exact @name("queue"); }
        actions = { bind; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_QUEUES;
    }

    @name(".latency")
    action latency() { meta.best_lane = TAG_LATENCY; }
    @name(".throughput")
    action throughput() { meta.best_lane = 0; }
    @name(".tenant_lane")
    table tenant_lane {
        key = { meta.tenant : exact @name("tenant"); }
        actions = { latency; throughput; }
        const default_action = throughput;
        size = MAX_TENANTS;
    }

    @name(".coalesce")
    action coalesce() { meta.coalesce = 1; }
    @name(".report_each")
    action report_each() { meta.coalesce = 0; }
    @name(".coalescing")
    table coalescing {
        key = { meta.tenant : exact @name("tenant"); }
        actions = { coalesce; report_each; }
        const default_action = report_each;
        size = MAX_TENANTS;
    }

    bit<32> tenant_index;
    bit<8> cid_low = 0;
    bit<8> cid_high = 0;
    bit<8> cid_excess; // 0 if the CID can name a window
    bit<32> window;
    bit<32> slot_bit;
    bit<32> running_slots;
    bit<32> held_slots;
    bit<32> is_filling;

    action release() {
        hdr.response.dw0 = held_slots;
        hdr.response.dw1 = DW1_COALESCED;
        hdr.response.cid_low = hdr.response.cid_low & 0xE0;
        hdr.response.status = 0;
        held.write(window, 0);
        coalesced_responses.count(tenant_index);
        meta.verdict = VERDICT_HOST;
    }

    apply {
        meta.extension = 0;
        bool bound = queue_tenant.apply().hit;
        if (hdr.shim.event == EVENT_PROBE && hdr.response.isValid()) {
            hdr.response.dw0 = (bit<32>)meta.tenant << 24;
            hdr.response.dw0 = hdr.response.dw0 | ((bit<32>)(meta.tenant & 0xFF00) << 8);
            hdr.response.dw1 = (bit<32>)meta.extension << 24;
            meta.verdict = VERDICT_HOST;
            return;
        }
        if (!bound) {
            return;
        }
        if (hdr.command.isValid()) {
            cid_low = hdr.command.cid_low;
            cid_high = hdr.command.cid_high;
        } else if (hdr.response.isValid()) {
            cid_low = hdr.response.cid_low;
            cid_high = hdr.response.cid_high;
        } else {
            return;
        }
        // A windowed CID is window << 5 | slot, so it is below 1024. That is tested with a mask
        // because p4c-dpdk 1.2.5 silently drops a `<` that is the right operand of `&&`.
        cid_excess = cid_high & 0xFC;
        window = ((bit<32>)hdr.shim.queue << 5) | ((bit<32>)cid_high << 3);
        window = window | ((bit<32>)cid_low >> 5);
        slot_bit = (bit<32>)1 << ((cid_low & 31) ^ 24);
        tenant_index = (bit<32>)meta.tenant;
        hdr.shim.notes = 0;

        if (hdr.command.isValid()) {
            tenant_lane.apply();
            bit<8> tag = TAG_VALID | meta.best_lane;
            if (meta.extension == 1 && (hdr.command.tag & TAG_VALID) != 0) {
                // A tag is a claim: the tenant and its best lane are the tables' to say.
                if (hdr.command.tenant != meta.mark) {
                    forged_tenants.count(tenant_index);
                }
                if ((hdr.command.tag & TAG_LATENCY) > meta.best_lane) {
                    lowered_lanes.count(tenant_index);
                }
                tag = tag & hdr.command.tag;
                if ((hdr.command.tag & TAG_WINDOWED) != 0 && cid_excess == 0) {
                    tag = tag | (hdr.command.tag & (TAG_WINDOWED | TAG_DRAIN));
                    REGISTER_READ(running, running_slots, window);
                    running.write(window, running_slots | slot_bit);
                    if ((tag & TAG_DRAIN) != 0) {
                        filling.write(window, 0);
                    } else {
                        filling.write(window, 1);
                    }
                }
            }
            hdr.command.tenant = meta.mark;
            hdr.command.tag = tag;
            if ((tag & TAG_LATENCY) != 0) {
                latency_commands.count(tenant_index);
                meta.verdict = VERDICT_LATENCY;
            } else {
                throughput_commands.count(tenant_index);
                meta.verdict = VERDICT_THROUGHPUT;
            }
            return;
        }

        if (hdr.shim.event == EVENT_PDU) {
            meta.verdict = VERDICT_HOST;
        }
        if (cid_excess != 0) {
            return;
        }
        if (hdr.shim.event == EVENT_RESET) {
            running.write(window, 0);
            held.write(window, 0);
            filling.write(window, 0);
            return;
        }
        if (meta.extension != 1) {
            return;
        }
        REGISTER_READ(held, held_slots, window);
        if (hdr.shim.event == EVENT_TICK) {
            if (held_slots != 0) {
                release();
            }
            return;
        }
        REGISTER_READ(running, running_slots, window);
        if (hdr.shim.event != EVENT_PDU || (running_slots & slot_bit) == 0) {
            return;
        }

        running_slots = running_slots ^ slot_bit;
        running.write(window, running_slots);
        REGISTER_READ(filling, is_filling, window);
        bit<32> unfinished = running_slots | is_filling;
        coalescing.apply();
        if (meta.coalesce == 1 && hdr.response.status == 0 && hdr.response.dw0 == 0) {
            coalesced_commands.count(tenant_index);
            held_slots = held_slots | slot_bit;
            if (unfinished == 0) {
                release();
            } else {
                held.write(window, held_slots);
                meta.verdict = VERDICT_DROP;
            }
        } else if (unfinished == 0 && held_slots != 0) {
            // One frame in, one frame out: the rest of the window needs a tick.
            hdr.shim.notes = NOTE_RELEASE_DUE;
        }
    }
}
