#include "tests/fuzz/hosts.h"

#include <string.h>

#include "dpdk_app/nvme/events.h"
#include "tests/fuzz/channel.h"
#include "tests/fuzz/keys.h"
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

static struct named_key host_key = {.fingerprint = -1, .name = "host", .key = HOST_KEY},
                        controller_key = {.fingerprint = -2,
                                          .name = "controller",
                                          .key = CONTROLLER_KEY},
                        short_psk = {.fingerprint = -3, .name = "short", .key = SHORT_PSK},
                        long_psk = {.fingerprint = -4, .name = "long", .key = LONG_PSK},
                        untold_key = {.fingerprint = -5, .name = "untold", .key = UNTOLD_KEY};

/* To add a host, add it at the end here, and give it seeds in target_pdus.py. */
static const struct known_host {
    const char *nqn;
    void (*admit)(const char *nqn); /* NULL if the target does not list it */
    struct host_keys keys;
} known_hosts[] = {
    {"nqn.sim:urgent", admit_urgent},
    {"nqn.sim:plain", admit_plain},
    {"nqn.sim:capped", admit_capped},
    {"nqn.sim:unlisted"},
    {SHARED_HOST_NQN},
    {"nqn.sim:keyed", admit_plain, {&host_key, &controller_key}},
    {"nqn.sim:locked", admit_plain, {&untold_key}},
    {"nqn.sim:sealed", admit_urgent, {.psk = &short_psk}},
    {"nqn.sim:both", admit_plain, {&host_key, .psk = &long_psk}},
};

/* Connect's data is mostly zeroes, on which mutations would be wasted. */
struct NVME_PACKED connect_params {
    uint8_t host, discovery;
    uint16_t cntlid;
    uint32_t cdw10, cdw11, cdw12;
};

struct NVME_PACKED hello_params {
    uint8_t host, discovery, version;
};

static struct peer {
    struct channel channel;
    struct pdu_format format;
    bool deaf;
} peers[HOST_CONNECTIONS];

void hosts_admit(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(known_hosts); i++) {
        const struct known_host *host = &known_hosts[i];
        if (!host->admit)
            continue;
        host->admit(host->nqn);
        subsystem_find_host(world.subsystem, host->nqn)->keys = host->keys;
    }
}

void hosts_check_keys(void)
{
    LIST_EACH (controller, &world.subsystem->controllers, struct controller, link) {
        const struct host_entry *host = subsystem_find_host(world.subsystem, controller->host_nqn);
        if (!host)
            continue;
        if (host->keys.dhchap == &untold_key)
            finding("a host got in without its DH-HMAC-CHAP key");
        if (host->keys.psk && !controller->admin->io.cancelled && !controller->admin->tls)
            finding("a host got in without TLS");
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
    struct connect_params asked;
    script_take(&body, &asked, sizeof(asked));
    struct NVME_PACKED {
        struct pdu_command pdu;
        struct nvme_connect_data data;
    } capsule = {{{PDU_COMMAND, .total_bytes = sizeof(capsule.data)},
                  {NVME_FABRICS, NVME_FLAGS_SGL, .fabrics_type = NVME_FABRICS_CONNECT,
                   .sgl = {.length = sizeof(capsule.data), .type = NVME_SGL_IN_CAPSULE},
                   .cdw10 = asked.cdw10, .cdw11 = asked.cdw11, .cdw12 = asked.cdw12}},
                 {.cntlid = asked.cntlid}};
    const char *host_nqn = known_hosts[asked.host % ARRAY_LENGTH(known_hosts)].nqn;
    (void)snprintf(capsule.data.host_nqn, NVME_NQN_FIELD_BYTES, "%s", host_nqn);
    (void)snprintf(capsule.data.subsystem_nqn, NVME_NQN_FIELD_BYTES, "%s",
                   asked.discovery ? NVME_DISCOVERY_NQN : SIM_NQN);
    capsule.data.host_id[0] = (uint8_t)strlen(capsule.data.host_nqn); /* for reservations */
    if (strcmp(host_nqn, SHARED_HOST_NQN) == 0)
        memcpy(capsule.data.host_id, shared_token(), REGION_TOKEN_BYTES);
    script_send_pdu((struct script){(uint8_t *)&capsule, (uint8_t *)(&capsule + 1)}, peer->format,
                    channel_send, &peer->channel);
}

static void play_tls(struct channel *channel, struct script body)
{
    if (channel->state == CHANNEL_SECURE) {
        uint8_t trick;
        script_take(&body, &trick, 1);
        channel_play_trick(channel, trick % TRICK_COUNT, body);
    } else if (channel->state == CHANNEL_UNUSED) {
        struct hello_params asked;
        script_take(&body, &asked, sizeof(asked));
        const struct known_host *host = &known_hosts[asked.host % ARRAY_LENGTH(known_hosts)];
        struct psk_parties parties;
        (void)snprintf(parties.host_nqn, NVME_NQN_FIELD_BYTES, "%s", host->nqn);
        (void)snprintf(parties.subsystem_nqn, NVME_NQN_FIELD_BYTES, "%s",
                       asked.discovery ? NVME_DISCOVERY_NQN : SIM_NQN);
        channel_secure(channel, &(host->keys.psk ?: &short_psk)->key, &parties, asked.version % 2,
                       body);
    }
}

static void say(struct peer *peer, enum host_action action, struct script body)
{
    struct channel *channel = &peer->channel;
    if (!channel->wire)
        *peer = (struct peer){{wire_open()}};
    if (action == HOST_RAW) {
        channel_send(channel, &(struct iovec){(void *)body.next, script_bytes(body)}, 1);
    } else if (action == HOST_CONNECT) {
        send_connect(peer, body);
    } else if (action == HOST_TLS) {
        play_tls(channel, body);
    } else {
        union pdu_header sent = script_send_pdu(body, peer->format, channel_send, channel);
        if (sent.common.type == PDU_IC_REQUEST)
            peer->format.digests = sent.initialize.digests & PDU_DIGESTS;
    }
}

/* Returns whether the target can now do more. */
static bool listen_to_target(void)
{
    bool more = false;
    for (struct peer *peer = peers; peer < peers + HOST_CONNECTIONS; peer++)
        more |= peer->channel.wire && !peer->deaf && channel_listen(&peer->channel);
    return more;
}

void hosts_play(struct step step)
{
    struct peer *peer = &peers[step.argument % HOST_CONNECTIONS];
    enum host_action action = step.action % HOST_ACTION_COUNT;
    if (action <= HOST_TLS)
        say(peer, action, step.body);
    else if (action == HOST_HANG_UP || action == HOST_RESET)
        channel_close(&peer->channel, action == HOST_RESET ? wire_reset : wire_close);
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
        channel_close(&peers[i].channel, wire_close);
    client_region_close(&shared_region);
}
