#include "tests/fuzz/hosts.h"

#include <string.h>

#include "tests/fuzz/region.h"

static struct client_region shared_region;

static void admit_urgent(const char *nqn)
{
    world_add_host(nqn, LANE_LATENCY);
}

static void admit_plain(const char *nqn)
{
    world_add_host(nqn, LANE_THROUGHPUT);
}

static void admit_capped(const char *nqn)
{
    struct tenant *tenant = world_add_host(nqn, LANE_THROUGHPUT);
    budget_set(&tenant->budget, (struct caps){1000, MIB}, world.now_ns);
}

/* To add a host, add it at the end here, and give it seeds in target_pdus.py. */
static const struct {
    const char *nqn;
    void (*admit)(const char *nqn); /* NULL if the target does not list it */
} known_hosts[] = {
    {"nqn.sim:urgent", admit_urgent},
    {"nqn.sim:plain", admit_plain},
    {"nqn.sim:capped", admit_capped},
    {"nqn.sim:stranger"},
    {SHARED_HOST_NQN},
};

/* Connect's data is mostly zeroes, on which mutations would be wasted. */
struct NVME_PACKED connect_wish {
    uint8_t host, discovery;
    uint16_t cntlid;
    uint32_t cdw10, cdw11, cdw12;
};

static struct peer {
    struct wire *wire;
    struct pdu_format format;
    struct pdu_reader reader;
    bool deaf;
} peers[HOST_CONNECTIONS];

void hosts_admit(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(known_hosts); i++) {
        if (known_hosts[i].admit)
            known_hosts[i].admit(known_hosts[i].nqn);
    }
}

static const uint8_t *shared_token(void)
{
    static uint8_t token[REGION_TOKEN_BYTES];
    struct tenant *tenant = tenant_by_number(1);
    struct subsystem *subsystem = subsystem_by_nqn(SIM_NQN);
    if (!shared_region.header && tenant && subsystem) {
        world.subsystem = subsystem; /* RPC may have made it anew */
        client_region_grant(&shared_region, tenant, 1U << LOCAL_SHARED, false);
        memcpy(token, shared_region.header->session.token, sizeof(token));
    }
    return token;
}

static void send_connect(struct peer *peer, struct script body)
{
    struct connect_wish wish;
    script_take(&body, &wish, sizeof(wish));
    struct NVME_PACKED {
        struct pdu_command pdu;
        struct nvme_connect_data data;
    } capsule = {{{PDU_COMMAND, .total_bytes = sizeof(capsule.data)},
                  {NVME_FABRICS, NVME_FLAGS_SGL, .fabrics_type = NVME_FABRICS_CONNECT,
                   .sgl = {.length = sizeof(capsule.data), .type = NVME_SGL_IN_CAPSULE},
                   .cdw10 = wish.cdw10, .cdw11 = wish.cdw11, .cdw12 = wish.cdw12}},
                 {.cntlid = wish.cntlid}};
    const char *host_nqn = known_hosts[wish.host % ARRAY_LENGTH(known_hosts)].nqn;
    (void)snprintf(capsule.data.host_nqn, NVME_NQN_FIELD_BYTES, "%s", host_nqn);
    (void)snprintf(capsule.data.subsystem_nqn, NVME_NQN_FIELD_BYTES, "%s",
                   wish.discovery ? NVME_DISCOVERY_NQN : SIM_NQN);
    if (strcmp(host_nqn, SHARED_HOST_NQN) == 0)
        memcpy(capsule.data.host_id, shared_token(), REGION_TOKEN_BYTES);
    script_send_pdu((struct script){(uint8_t *)&capsule, (uint8_t *)(&capsule + 1)}, peer->format,
                    wire_host_send, peer->wire);
}

static void say(struct peer *peer, enum host_action action, struct script body)
{
    if (!peer->wire)
        *peer = (struct peer){wire_open()};
    if (action == HOST_RAW) {
        wire_host_send(peer->wire, &(struct iovec){(void *)body.next, script_bytes(body)}, 1);
    } else if (action == HOST_CONNECT) {
        send_connect(peer, body);
    } else {
        union pdu_header sent = script_send_pdu(body, peer->format, wire_host_send, peer->wire);
        if (sent.common.type == PDU_IC_REQUEST)
            peer->format.digests = sent.initialize.digests & PDU_DIGESTS;
    }
}

static void let_go(struct peer *peer, void (*end)(struct wire *wire))
{
    if (peer->wire)
        end(peer->wire);
    peer->wire = NULL;
}

/* Returns whether that made room for output that was waiting. */
static bool listen_to_target(void)
{
    bool made_room = false;
    for (struct peer *peer = peers; peer < peers + HOST_CONNECTIONS; peer++) {
        if (!peer->wire || peer->deaf)
            continue;
        struct pdu_input input = wire_host_receive(peer->wire);
        made_room |= input.next < input.end && peer->wire->news;
        check_pdus(&peer->reader, input);
    }
    return made_room;
}

void hosts_play(struct step step)
{
    struct peer *peer = &peers[step.argument % HOST_CONNECTIONS];
    enum host_action action = step.action % HOST_ACTION_COUNT;
    if (action <= HOST_CONNECT)
        say(peer, action, step.body);
    else if (action == HOST_HANG_UP || action == HOST_RESET)
        let_go(peer, action == HOST_RESET ? wire_reset : wire_close);
    else if (action == HOST_DEAFEN)
        peer->deaf = !peer->deaf;
    else if (action == HOST_WAIT)
        stage_wait(step.argument);
    else if (subsystem_by_nqn(SIM_NQN))
        controllers_notify(subsystem_by_nqn(SIM_NQN), 1);
    enum { MAX_WINDOWS_OF_OUTPUT = 16 };
    for (unsigned i = 0; i < MAX_WINDOWS_OF_OUTPUT && !(step.argument & ARGUMENT_MORE_FOLLOWS);
         i++) {
        stage_run();
        if (!listen_to_target())
            break;
    }
}

void hosts_leave(void)
{
    for (unsigned i = 0; i < HOST_CONNECTIONS; i++)
        let_go(&peers[i], wire_close);
    client_region_close(&shared_region);
}
