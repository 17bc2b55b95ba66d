#include "dpdk_app/transport/tcp/ports.h"

#include <errno.h>

#include "dpdk_app/pipeline/engine.h"
#include "dpdk_app/pipeline/instances.h"
#include "dpdk_app/transport/tcp/port_stream.h"

/* Changed on the port core while the control core waits, so both may read it. */
static struct {
    struct poller poller;
    unsigned count, turn;
    struct raw_port *engine;
    struct raw_port items[MAX_RAW_PORTS];
    struct endpoint *endpoints[MAX_RAW_PORTS];
} ports;

static bool serve_engine(struct raw_port *port, uint64_t now_ns)
{
    struct rte_mbuf *frames[PORT_BURST_FRAMES];
    unsigned heard = raw_port_receive(port, 0, frames);
    bool worked = false; /* a heartbeat and its answer must not keep the core awake */
    for (unsigned i = 0; i < heard; i++)
        worked |= engine_hear(rte_pktmbuf_mtod(frames[i], void *), rte_pktmbuf_data_len(frames[i]),
                              now_ns);
    rte_pktmbuf_free_bulk(frames, heard);

    struct engine_frame outgoing[PORT_BURST_FRAMES];
    unsigned count = engine_take_outgoing(outgoing, PORT_BURST_FRAMES, now_ns);
    if (count && rte_pktmbuf_alloc_bulk(port->queues->pool, frames, count) == 0) {
        for (unsigned i = 0; i < count; i++)
            memcpy(rte_pktmbuf_append(frames[i], sizeof(*outgoing)), &outgoing[i],
                   sizeof(*outgoing));
        raw_port_send(port, frames, count);
    }
    return worked || (count && outgoing[0].core_index);
}

struct departure {
    struct rte_mbuf *frame; /* NULL once it has left */
    struct raw_port *port;
    bool urgent;
};

/* Sends those with that urgency, a burst to each port. */
static void send_departures(struct departure *departures, unsigned count, bool urgent)
{
    for (unsigned first = 0; first < count; first++) {
        if (!departures[first].frame || departures[first].urgent != urgent)
            continue;
        struct rte_mbuf *frames[PORT_BURST_FRAMES];
        unsigned taken = 0;
        for (struct departure *each = departures + first; each < departures + count; each++) {
            if (each->frame && each->urgent == urgent && each->port == departures[first].port) {
                frames[taken++] = each->frame;
                each->frame = NULL;
            }
        }
        raw_port_send(departures[first].port, frames, taken);
    }
}

static bool forwards(unsigned index)
{
    return &ports.items[index] != ports.engine && !ports.endpoints[index];
}

static bool forward(struct p4_pipeline *pipeline, unsigned number)
{
    struct rte_mbuf *frames[PORT_BURST_FRAMES];
    struct departure departures[PORT_BURST_FRAMES];
    unsigned count = raw_port_receive(&ports.items[number - 1], 0, frames), leaving = 0;
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *mbuf = frames[i];
        uint8_t *start = rte_pktmbuf_mtod(mbuf, uint8_t *);
        struct p4_frame frame = {start, start + rte_pktmbuf_data_len(mbuf)};
        int64_t exit = p4_run(pipeline, number, &frame);
        if (exit < 1 || exit > ports.count || !forwards(exit - 1)) {
            rte_pktmbuf_free(mbuf);
            continue;
        }
        mbuf->data_off += frame.start - start;
        mbuf->pkt_len = mbuf->data_len = frame.end - frame.start;
        departures[leaving++] = (struct departure){mbuf, &ports.items[exit - 1], frame.queue > 0};
    }
    send_departures(departures, leaving, true);
    send_departures(departures, leaving, false);
    return count;
}

/* One burst that has frames is the most that stands between two turns of the scheduler. */
static bool poll_ports(struct poller *poller, struct core *core)
{
    (void)poller;
    bool worked = ports.engine && serve_engine(ports.engine, core->now_ns);
    for (unsigned tried = 0; tried < ports.count; tried++) {
        ports.turn = (ports.turn + 1) % ports.count;
        if (forwards(ports.turn) && forward(port_pipelines[core->index], ports.turn + 1))
            return true;
    }
    return worked;
}

static void take_up_port(struct core *core, void *unused)
{
    (void)unused;
    if (ports.endpoints[ports.count++])
        return;
    ports.poller.poll = poll_ports;
    ports.poller.expecting = true; /* the driver gives nothing to sleep on */
    list_append(&core->pollers, &ports.poller.link);
}

static struct raw_port *find(const char *name, const char *device)
{
    for (struct raw_port *port = ports.items; port < ports.items + ports.count; port++) {
        if (strcmp(port->name, name) == 0 || strcmp(port->device, device) == 0)
            return port;
    }
    return NULL;
}

static bool add(struct port_request request, const struct ip_settings *ip, uint16_t vlan,
                struct failure *why)
{
    const struct raw_port *other = find(request.name, request.device);
    if (other)
        return FAIL(why, -EEXIST, "port \"%s\" is already on %s", other->name, other->device);
    if (ports.count == MAX_RAW_PORTS)
        return FAIL(why, -ENOSPC, "a target has at most %d ports", MAX_RAW_PORTS);
    struct raw_port *port = &ports.items[ports.count];
    request.has_stack = ip->address_count;
    request.core_count = request.has_stack ? core_count - 1 : 1;
    if (!raw_port_open(port, &request, why))
        return false;
    if (!pipelines_create(port_pipelines, why) ||
        (request.has_stack && !(ports.endpoints[ports.count] =
                                    port_streams_start(port, ports.count + 1, ip, vlan, why)))) {
        raw_port_close(port);
        return false;
    }
    core_call(PORT_CORE, take_up_port, NULL);
    return true;
}

unsigned ports_add(struct port_request request, const struct ip_settings *ip, uint16_t vlan,
                   struct failure *why)
{
    return add(request, ip, vlan, why) ? ports.count : 0;
}

const struct endpoint *ports_endpoint(unsigned number)
{
    return ports.endpoints[number - 1];
}

bool ports_have_address(const char *address)
{
    struct in6_addr parsed;
    for (unsigned i = 0; i < ports.count && ip_parse(address, &parsed); i++) {
        if (ports.endpoints[i] && endpoint_has_address(ports.endpoints[i], &parsed))
            return true;
    }
    return false;
}

const struct raw_port *ports_by_number(unsigned number)
{
    return number >= 1 && number <= ports.count ? &ports.items[number - 1] : NULL;
}

static void take_up_engine(struct core *core, void *port)
{
    (void)core;
    ports.engine = port;
}

bool ports_use_for_engine(const char *name, uint64_t timeout_ns, struct failure *why)
{
    struct raw_port *port = find(name, "");
    if (!port)
        return FAIL(why, -ENODEV, "there is no port \"%s\"", name);
    if (ports.endpoints[port - ports.items])
        return FAIL(why, -EBUSY, "port \"%s\" has addresses, so it cannot lead to an engine", name);
    if (ports.engine)
        return FAIL(why, -EEXIST, "port \"%s\" already leads to an engine", ports.engine->name);
    if (!engine_start(timeout_ns, why))
        return false;
    core_call(PORT_CORE, take_up_engine, port);
    return true;
}

const struct raw_port *ports_engine_port(void)
{
    return ports.engine;
}

void ports_close(void)
{
    while (ports.count) {
        if (ports.endpoints[--ports.count])
            port_streams_end(ports.endpoints[ports.count]);
        raw_port_close(&ports.items[ports.count]);
    }
}
