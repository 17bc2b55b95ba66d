// The wire stage: finds a flow's tenant, meters it, and grants the frame a lane and a DSCP.
// The caller sets the tenant and the lane of a frame that nothing classifies.

#include "classify.p4"

#define LANEWAY_CELLS (LANEWAY_SLOTS * LANEWAY_TENANTS)

control LanewayStage(inout laneway_flow_t flow, in bool is_ipv4) {
    LanewayClassify() classify;

    LANEWAY_NAMED(tenant_rate) LANEWAY_METER(LANEWAY_CELLS) tenant_rate;
    LANEWAY_NAMED(latency_frames) LANEWAY_BYTE_COUNTER(LANEWAY_CELLS) latency_frames;
    LANEWAY_NAMED(throughput_frames) LANEWAY_BYTE_COUNTER(LANEWAY_CELLS) throughput_frames;
    LANEWAY_NAMED(over_rate_frames) LANEWAY_COUNTER(LANEWAY_CELLS) over_rate_frames;
    LANEWAY_NAMED(demoted_frames) LANEWAY_COUNTER(LANEWAY_CELLS) demoted_frames;

    LANEWAY_NAMED(mark)
    action mark(bit<8> lane, bit<8> dscp) {
        flow.granted_lane = lane;
        flow.dscp = dscp;
    }
    LANEWAY_NAMED(discard)
    action discard() { flow.granted_lane = LANE_DISCARDED; }
    LANEWAY_NAMED(marking)
    table marking {
        key = {
            LANEWAY_SLOT_KEY
            flow.lane : exact @name("lane");
            flow.colour : exact @name("colour");
        }
        actions = { mark; discard; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 8 * LANEWAY_SLOTS;
    }

    apply {
        flow.granted_lane = LANE_THROUGHPUT;
        classify.apply(flow, is_ipv4);
        LANEWAY_COLOUR(tenant_rate, LANEWAY_INDEX(flow.tenant), flow.frame_bytes, flow.colour);
        if (flow.colour != COLOUR_GREEN) {
            over_rate_frames.count(LANEWAY_INDEX(flow.tenant));
        }
        marking.apply();
        if (flow.granted_lane == LANE_LATENCY) {
            LANEWAY_COUNT_BYTES(latency_frames, LANEWAY_INDEX(flow.tenant), flow.frame_bytes);
        } else if (flow.granted_lane != LANE_DISCARDED) {
            LANEWAY_COUNT_BYTES(throughput_frames, LANEWAY_INDEX(flow.tenant), flow.frame_bytes);
            if (flow.lane == LANE_LATENCY) {
                demoted_frames.count(LANEWAY_INDEX(flow.tenant));
            }
        }
    }
}
