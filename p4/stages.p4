// Chooses a frame's stage by the port that it came on, and steers by the stage's verdict.
// The wrapper supplies what differs between targets: see plain_stages.p4 and laneway_tna.p4.

#include "pdu_stage.p4"
#include "wire_frames.p4"

control Stages(inout headers_t hdr, inout metadata_t meta SEND_PARAMETERS) {
    PduStage() pdu;
    WireFrames() wire;

    @name(".hosts")
    action hosts() { meta.role = ROLE_HOSTS; }
    @name(".target")
    action target() { meta.role = ROLE_TARGET; }
    @name(".pdus")
    action pdus() { meta.role = ROLE_PDUS; }
    @name(".port_role")
    table port_role {
        key = { meta.port : exact @name("port"); }
        actions = { hosts; target; pdus; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_PORTS;
    }

    @name(".send")
    action send(port_t port, queue_t queue) { SEND(port, queue); }
    @name(".steering")
    table steering {
        key = {
            meta.port : exact @name("port");
            meta.verdict : exact @name("verdict");
        }
        actions = { send; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 4 * MAX_PORTS;
    }

    apply {
        meta.verdict = VERDICT_DROP;
        if (meta.port == PORT_HOST) {
            meta.role = ROLE_PDUS;
        } else if (port_role.apply().miss) {
            meta.role = ROLE_NONE;
        }

        // A host that could reach the PDU stage could speak for any queue.
        if (meta.role == ROLE_PDUS) {
            if (hdr.shim.isValid()) {
                pdu.apply(hdr, meta);
            }
        } else if (meta.role != ROLE_NONE) {
            if (!hdr.shim.isValid()) {
                wire.apply(hdr, meta);
            }
        }

        if (meta.verdict != VERDICT_DROP) {
            if (meta.port != PORT_HOST) {
                if (steering.apply().miss) {
                    meta.verdict = VERDICT_DROP;
                }
            } else if (meta.verdict == VERDICT_THROUGHPUT) {
                SEND((port_t)PORT_THROUGHPUT, 0);
            } else if (meta.verdict == VERDICT_LATENCY) {
                SEND((port_t)PORT_LATENCY, 0);
            } else {
                SEND((port_t)PORT_HOST, 0);
            }
        }
    }
}
