// The PDU stage: tags and steers commands, and holds or releases their completions.

#define LITTLE_ENDIAN_1 0x01000000
#define COUNT(counter) counter.count(LANEWAY_INDEX(meta.tenant))

// These two stand twice each below, because a flag would cost a switch's chip one more stage.
#define HOLD()                            \
    if (meta.coalesce == 1) {             \
        held_access = ACCESS_SET;         \
        meta.verdict = VERDICT_DROP;      \
    }
#define RELEASE(slots)                                  \
    hdr.response.dw0 = slots;                           \
    hdr.response.dw1 = LITTLE_ENDIAN_1;                 \
    hdr.response.cid_low = hdr.response.cid_low & 0xE0; \
    hdr.response.status = 0;                            \
    meta.verdict = VERDICT_HOST

// What a frame is to its window.
const bit<8> STEP_NONE = 0;
const bit<8> STEP_START = 1; // a command
const bit<8> STEP_END = 2;   // a response
const bit<8> STEP_TICK = 3;
const bit<8> STEP_RESET = 4;

// A frame passes each register once, and in this order, as it must in a switch's chip.
control PduStage(inout headers_t hdr, inout metadata_t meta) {
    // One cell per window of each queue. Bitmaps are kept in the byte order of DW0.
    Bitmaps() running; // slots seen and not yet complete
    Bitmaps() filling; // not 0 until the window's drain
    Bitmaps() held;    // slots that succeeded and are not yet reported
    LocateSlot() locate;
    SplitSlots() split;

    @name(".latency_commands") LANEWAY_COUNTER(LANEWAY_TENANTS) latency_commands;
    @name(".throughput_commands") LANEWAY_COUNTER(LANEWAY_TENANTS) throughput_commands;
    @name(".forged_tenants") LANEWAY_COUNTER(LANEWAY_TENANTS) forged_tenants;
    @name(".lowered_lanes") LANEWAY_COUNTER(LANEWAY_TENANTS) lowered_lanes;
    @name(".coalesced_commands") LANEWAY_COUNTER(LANEWAY_TENANTS) coalesced_commands;
    @name(".coalesced_responses") LANEWAY_COUNTER(LANEWAY_TENANTS) coalesced_responses;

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
        size = LANEWAY_TENANTS;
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
        size = LANEWAY_TENANTS;
    }

    apply {
        bit<8> step = STEP_NONE;
        bit<8> running_access = ACCESS_NONE;
        bit<8> filling_access = ACCESS_NONE;
        bit<8> held_access = ACCESS_NONE;
        bit<32> running_slots = 0;
        bit<32> is_filling = 0;
        bit<32> held_slots = 0;
        bit<8> cid_high;
        bit<8> cid_low;
        if (hdr.command.isValid()) {
            cid_high = hdr.command.cid_high;
            cid_low = hdr.command.cid_low;
        } else {
            cid_high = hdr.response.cid_high;
            cid_low = hdr.response.cid_low;
        }
        meta.tenant = 0;
        meta.extension = 0;
        bool bound = false;
        if ((hdr.shim.queue & ~(bit<16>)(MAX_QUEUES - 1)) == 0) {
            if (queue_tenant.apply().hit) {
                bound = true;
            }
        }

        // A windowed CID is window << 5 | slot, so it is below 1024. That is tested with a mask
        // because p4c-dpdk 1.2.5 silently drops a `<` that is the right operand of `&&`.
        if (hdr.shim.event == EVENT_PROBE && hdr.response.isValid()) {
            BY_ANY_MEANS { hdr.response.dw0 = LITTLE_ENDIAN(meta.tenant); }
            if (meta.extension == 1) {
                hdr.response.dw1 = LITTLE_ENDIAN_1;
            } else {
                hdr.response.dw1 = 0;
            }
            meta.verdict = VERDICT_HOST;
        } else if (bound && hdr.command.isValid()) {
            hdr.shim.notes = 0;
            tenant_lane.apply();
            bit<8> tag;
            if (meta.extension == 1 && (hdr.command.tag & TAG_VALID) != 0) {
                // A tag is a claim: the tenant and its best lane are the tables' to say.
                if (hdr.command.tenant != meta.mark) {
                    COUNT(forged_tenants);
                }
                if ((hdr.command.tag & TAG_LATENCY) != 0 && meta.best_lane == 0) {
                    COUNT(lowered_lanes);
                }
                if ((hdr.command.tag & TAG_WINDOWED) != 0 && (hdr.command.cid_high & 0xFC) == 0) {
                    tag = hdr.command.tag & (TAG_VALID | TAG_LATENCY | TAG_WINDOWED | TAG_DRAIN);
                    step = STEP_START;
                    running_access = ACCESS_SET;
                    if ((hdr.command.tag & TAG_DRAIN) != 0) {
                        filling_access = ACCESS_TAKE;
                    } else {
                        filling_access = ACCESS_SET;
                    }
                } else {
                    tag = hdr.command.tag & (TAG_VALID | TAG_LATENCY);
                }
            } else {
                tag = TAG_VALID | TAG_LATENCY;
            }
            hdr.command.tenant = meta.mark;
            if ((tag & TAG_LATENCY) != 0 && meta.best_lane != 0) {
                hdr.command.tag = tag;
                COUNT(latency_commands);
                meta.verdict = VERDICT_LATENCY;
            } else {
                hdr.command.tag = tag & ~TAG_LATENCY;
                COUNT(throughput_commands);
                meta.verdict = VERDICT_THROUGHPUT;
            }
        } else if (bound && hdr.response.isValid()) {
            hdr.shim.notes = 0;
            if (hdr.shim.event == EVENT_PDU) {
                meta.verdict = VERDICT_HOST;
            }
            if ((hdr.response.cid_high & 0xFC) == 0) {
                if (hdr.shim.event == EVENT_RESET) {
                    step = STEP_RESET;
                    running_access = ACCESS_TAKE;
                    filling_access = ACCESS_TAKE;
                } else if (meta.extension == 1 && hdr.shim.event == EVENT_TICK) {
                    step = STEP_TICK;
                } else if (meta.extension == 1 && hdr.shim.event == EVENT_PDU) {
                    step = STEP_END;
                    running_access = ACCESS_CLEAR;
                    filling_access = ACCESS_READ;
                    coalescing.apply();
                    if (hdr.response.status != 0) {
                        meta.coalesce = 0;
                    } else if (hdr.response.dw0 != 0) {
                        meta.coalesce = 0;
                    }
                }
            }
        }

        if (step != STEP_NONE) {
            window_t window;
            bit<32> slot_bit;
            bit<32> own_slot;
            bit<32> other_slots;
            locate.apply(hdr.shim.queue, cid_high, cid_low, window, slot_bit);
            running.apply(running_access, window, slot_bit, running_slots);
            filling.apply(filling_access, window, slot_bit, is_filling);
            split.apply(running_slots, slot_bit, own_slot, other_slots);

            if (step == STEP_TICK || step == STEP_RESET) {
                held_access = ACCESS_TAKE;
            } else if (step == STEP_END) {
                if (own_slot != 0) {
                    if (meta.coalesce == 1) {
                        COUNT(coalesced_commands);
                    }
                    if (other_slots != 0) {
                        HOLD()
                    } else if (is_filling != 0) {
                        HOLD()
                    } else if (meta.coalesce == 1) {
                        held_access = ACCESS_TAKE;
                    } else {
                        held_access = ACCESS_READ;
                    }
                }
            }
            held.apply(held_access, window, slot_bit, held_slots);

            bool releasing = false;
            if (step == STEP_END && held_access == ACCESS_TAKE) {
                RELEASE(held_slots | slot_bit);
                releasing = true;
            } else if (held_slots != 0) {
                if (step == STEP_TICK) {
                    RELEASE(held_slots);
                    releasing = true;
                } else if (held_access == ACCESS_READ) {
                    // One frame in, one frame out: the rest of the window needs a tick.
                    hdr.shim.notes = NOTE_RELEASE_DUE;
                }
            }
            if (releasing) {
                COUNT(coalesced_responses);
            }
        }
    }
}
