/* Passes I/O commands through the PDU stage, the core's own or a device's, and admits them. */
#include "dpdk_app/pipeline/instances.h"
#include "dpdk_app/transport/tcp/connection.h"

static void take_tag(struct connection *connection, struct request *request,
                     const struct nvme_command *tagged, enum lane lane)
{
    connection->steering.steered_lanes |= 1U << lane;
    request->command.tenant = tagged->tenant;
    request->command.tag = tagged->tag;
    request->lane_queue = &connection->queue.io.lanes[lane];
    if (tagged->tag & TAG_WINDOWED) {
        request->windowed = pdu_stage_claim_slot(&connection->steering.stage, tagged->cid);
        if (!request->windowed)
            request->status = REFUSE(NVME_COMMAND_ID_CONFLICT);
    }
}

static void admit(struct request *request)
{
    if (request->status)
        request_complete(request, request->status);
    else
        request_admit(request);
}

void connection_steer(struct connection *connection, struct request *request,
                      struct pdu_command *pdu)
{
    if (!connection->steering.stage.pipeline || pdu->command.opcode == NVME_FABRICS) {
        request->lane_queue = &connection->queue.io.lanes[connection->steering.stream_lane];
    } else if (connection->steering.outside.channel &&
               outside_stage_command(&connection->steering.outside, pdu, request)) {
        request_set_state(request, REQUEST_NEEDS_TAG);
        return;
    } else {
        take_tag(connection, request, &pdu->command,
                 pdu_stage_command(&connection->steering.stage, pdu));
    }
    admit(request);
}

void connection_follow_commands(struct connection *connection)
{
    if (connection->steering.steered_lanes)
        connection->steering.stream_lane = connection->steering.steered_lanes & 1U << LANE_LATENCY
                                               ? LANE_LATENCY
                                               : LANE_THROUGHPUT;
    connection->steering.steered_lanes = 0;
}

static void tagged_outside(struct outside_stage *stage, void *waiting, struct pdu_command *pdu,
                           bool answered)
{
    struct connection *connection = CONTAINER_OF(stage, struct connection, steering.outside);
    struct request *request = waiting;
    enum lane lane = pdu->command.tag & TAG_LATENCY ? LANE_LATENCY : LANE_THROUGHPUT;
    take_tag(connection, request, &pdu->command,
             answered ? lane : pdu_stage_command(&connection->steering.stage, pdu));
    request->tagged_outside = answered;
    admit(request);
    connection_follow_commands(connection);
    connection_ready(connection, false, false, false);
}

static void completions_due(struct outside_stage *stage)
{
    connection_ready(CONTAINER_OF(stage, struct connection, steering.outside), false, false, false);
}

void connection_bind_stages(struct connection *connection)
{
    static const struct outside_stage_ops ops = {tagged_outside, completions_due};
    struct core *core = connection->queue.io.core;
    uint16_t tenant = connection->queue.controller->tenant->number;
    bool extension = connection->queue.extension;
    connection->steering.stream_lane = pdu_stage_tenant_lane(core_pipelines[core->index], tenant);
    pdu_stage_bind(&connection->steering.stage, core_pipelines[core->index],
                   connection->admission.number, tenant, extension);
    outside_stage_bind(&connection->steering.outside, &ops, core, &connection->steering.stage,
                       tenant, extension);
}
