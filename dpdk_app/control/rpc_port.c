/* Raw ports, the outside PDU engine, and the flows that a P4 device needs to hear of. */
#include "dpdk_app/control/rpc.h"
#include "dpdk_app/control/tables.h"
#include "dpdk_app/pipeline/engine.h"
#include "dpdk_app/transport/tcp/connection.h"
#include "dpdk_app/transport/tcp/port_stream.h"
#include "dpdk_app/transport/tcp/ports.h"

enum { DEFAULT_ENGINE_TIMEOUT_MS = 50, MAX_ENGINE_TIMEOUT_MS = 5000 };

static bool take_texts(json_t *list, struct ip_settings *ip,
                       bool (*take)(struct ip_settings *, const char *, struct failure *),
                       struct failure *why)
{
    bool fits = !list || json_is_array(list);
    for (size_t i = 0; fits && i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i));
        if ((fits = text) && !take(ip, text, why))
            return false;
    }
    return fits || FAIL(why, RPC_INVALID_PARAMS, "addresses and gateways are lists of text");
}

static json_t *port_settings;

const json_t *rpc_port_settings(void)
{
    return port_settings;
}

static json_t *create_port(json_t *params, struct failure *why)
{
    struct port_request request = {0};
    struct ip_settings ip = {0};
    json_t *addresses = NULL, *gateways = NULL;
    json_int_t mtu = 0, vlan = 0;
    if (!rpc_unpack(params, why, "{ss ss s?o s?o s?I s?I}", "name", &request.name, "device",
                    &request.device, "addresses", &addresses, "gateways", &gateways, "mtu", &mtu,
                    "vlan", &vlan) ||
        !take_texts(addresses, &ip, ip_settings_add_address, why) ||
        !take_texts(gateways, &ip, ip_settings_add_gateway, why))
        return NULL;
    if (vlan < 0 || vlan >= RTE_ETHER_MAX_VLAN_ID || (vlan && !ip.address_count))
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "vlan is from 1 to 4094, and needs addresses");
    request.mtu = MIN((uint64_t)mtu, UINT_MAX);
    if (rpc_is_rehearsal)
        return json_integer(1);
    unsigned number = ports_add(request, &ip, vlan, why);
    if (number)
        json_array_append(port_settings = port_settings ?: json_array(), params);
    if (number && ip.address_count)
        tables_link_ports(number, number + STACK_PORT_OFFSET);
    return number ? json_integer(number) : NULL;
}

static json_t *set_engine(json_t *params, struct failure *why)
{
    const char *port;
    json_int_t timeout_ms = DEFAULT_ENGINE_TIMEOUT_MS;
    if (!rpc_unpack(params, why, "{ss s?I}", "port", &port, "timeout_ms", &timeout_ms))
        return NULL;
    if (timeout_ms < 1 || timeout_ms > MAX_ENGINE_TIMEOUT_MS)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "timeout_ms must be from 1 to %d",
                         MAX_ENGINE_TIMEOUT_MS);
    return rpc_is_rehearsal || ports_use_for_engine(port, timeout_ms * NS_PER_MS, why) ? json_true()
                                                                                       : NULL;
}

json_t *rpc_describe_ports(void)
{
    static const char *const names[PORT_COUNTER_COUNT] = {
        "received_frames",  "sent_frames",    "unsent_frames",    "oversized_frames",
        "malformed_frames", "foreign_frames", "overflowed_frames"};
    json_t *list = json_array();
    const struct raw_port *port;
    for (unsigned number = 1; (port = ports_by_number(number)); number++) {
        const struct endpoint *endpoint = ports_endpoint(number);
        json_t *tcp = endpoint
                          ? json_pack("{si si sI}", "connections",
                                      endpoint->flow_count - endpoint->opening_count, "half_open",
                                      endpoint->opening_count, "abandoned_handshakes",
                                      (json_int_t)endpoint->abandoned_handshakes)
                          : NULL;
        json_t *description =
            json_pack("{ss si ss si si sb sb sb so?}", "name", port->name, "number", number,
                      "device", port->device, "mtu", port->mtu, "queues", port->queue_count, "up",
                      raw_port_is_up(port), "checksum_offload", port->sums_frames,
                      "segmentation_offload", port->cuts_segments, "tcp", tcp);
        for (unsigned i = 0; i < PORT_COUNTER_COUNT; i++)
            json_object_set_new(description, names[i], json_integer((json_int_t)port->counters[i]));
        json_array_append_new(list, description);
    }
    return list;
}

json_t *rpc_describe_engine(void)
{
    static const char *const names[OUTSIDE_COUNTER_COUNT] = {
        "tagged_commands", "unanswered_commands", "coalesced_responses", "unanswered_windows"};
    if (!ports_engine_port())
        return NULL;
    uint64_t totals[OUTSIDE_COUNTER_COUNT] = {0};
    outside_channels_count(totals);
    json_t *description =
        json_pack("{ss ss}", "port", ports_engine_port()->name, "state", engine_state());
    for (unsigned i = 0; i < OUTSIDE_COUNTER_COUNT; i++)
        json_object_set_new(description, names[i], json_integer((json_int_t)totals[i]));
    return description;
}

struct flow_facts {
    const struct nvme_queue *queue;
    uint16_t number, tenant;
    uint8_t lane;
    bool extension, is_io;
    uint16_t cntlid;
};

/* Every connection whose tenant Connect has shown. Returns how many. */
static unsigned gather_flows(struct flow_facts *flows)
{
    unsigned count = 0;
    for (unsigned number = 0; number < MAX_CONNECTIONS; number++) {
        const struct connection *connection = connection_by_number(number);
        const struct controller *controller = connection ? connection->queue.controller : NULL;
        if (!controller || !controller->tenant || connection->queue.io.cancelled)
            continue;
        const struct nvme_queue *queue = &connection->queue;
        bool urgent = controller->tenant->lane == LANE_LATENCY &&
                      connection->pace.marked_lane == LANE_LATENCY;
        flows[count++] = (struct flow_facts){queue,
                                             number,
                                             controller->tenant->number,
                                             urgent ? LANE_LATENCY : LANE_THROUGHPUT,
                                             queue->extension,
                                             queue->qid != 0,
                                             controller->cntlid};
    }
    return count;
}

/* The agent asks often, so the list is left out while its digest is the one that it names. */
static json_t *get_flows(json_t *params, struct failure *why)
{
    static struct flow_facts flows[MAX_CONNECTIONS];
    json_int_t known_digest = -1;
    if (!rpc_unpack(params, why, "{s?I}", "unless_digest", &known_digest))
        return NULL;
    unsigned count = gather_flows(flows);
    uint32_t digest = pdu_digest(0, flows, count * sizeof(*flows));
    for (unsigned i = 0; i < count; i++)
        digest = pdu_digest(digest, flows[i].queue->peer, sizeof(flows[i].queue->peer));
    json_t *list = digest == known_digest ? NULL : json_array();
    for (const struct flow_facts *flow = flows; list && flow < flows + count; flow++)
        json_array_append_new(
            list,
            json_pack("{si si si ss sb sb ss ss si}", "queue", flow->number, "tenant", flow->tenant,
                      "mark", tenant_mark(flow->tenant), "lane", lane_names[flow->lane], "io",
                      flow->is_io, "extension", flow->extension, "peer", flow->queue->peer,
                      "traddr", flow->queue->local_address, "port", flow->queue->listener->number));
    return json_pack("{sI sI sI so*}", "tables_version", (json_int_t)tables_version(),
                     "listeners_version", (json_int_t)discovery_generation, "digest",
                     (json_int_t)digest, "flows", list);
}

const struct rpc_method rpc_port_methods[] = {
    {"laneway_port_create", create_port},
    {"laneway_p4_set_engine", set_engine},
    {"laneway_get_flows", get_flows},
    {0},
};
