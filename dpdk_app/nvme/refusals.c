#include "dpdk_app/nvme/refusals.h"

#include <stdio.h>
#include <string.h>

struct refusals refusals;

const struct refusal_text refusal_texts[REFUSAL_CAUSE_COUNT] = {
    [REFUSED_UNKNOWN_SUBSYSTEM] = {"unknown_subsystem", "no subsystem has that NQN",
                                   "use an NQN that `laneway status` lists, or add the volume"},
    [REFUSED_WRONG_LISTENER] = {"wrong_listener",
                                "the subsystem is not served to it at that address",
                                "connect to another listener, or add this one to the subsystem, or "
                                "the tenant to this one"},
    [REFUSED_UNLISTED_HOST] = {"unlisted_host", "none of the volume's tenants lists this host",
                               "add the host's NQN to a tenant's `hosts`, and that tenant to the "
                               "volume's `tenants`"},
    [REFUSED_BY_POLICY] = {"policy", "the host's tenant has a policy",
                           "use the mediated path, or remove the tenant's `policy`"},
    [REFUSED_TOKEN] = {"token", "its token for shared memory is unknown or spent",
                       "open a new session; for a guest, run `laneway vm attach` again"},
    [REFUSED_INVALID_NQN] = {"invalid_nqn", "the host's NQN or the subsystem's is not valid",
                             "start each with \"nqn.\", and keep it to 223 bytes of UTF-8"},
    [REFUSED_QUEUE_SIZE] = {"queue_size", "the size of its queue is out of range",
                            "ask for 2 to 256 entries, with nvme-cli's --queue-size"},
    [REFUSED_QUEUE_COUNT] = {"queue_count", "it wants more I/O queues than it was allotted",
                             "ask for fewer, or raise the tenant's `max_io_queues` or its caps"},
    [REFUSED_UNKNOWN_CONTROLLER] = {"unknown_controller",
                                    "the controller that it names has ended, or is not its own",
                                    "connect again, beginning with a new admin queue"},
    [REFUSED_OUT_OF_ORDER] = {"out_of_order",
                              "its controller is not enabled, or has that queue already",
                              "have the host enable the controller, then connect each queue once"},
    [REFUSED_BUSY] = {"busy", "the target cannot take it now",
                      "let the host retry; if this lasts, check the target's log and its memory"},
    [REFUSED_OTHERWISE] = {"other", "the target cannot accept that form of Connect",
                           "look its status up in the NVMe over Fabrics specification"},
    [REFUSED_KEY] = {"dhchap", "DH-HMAC-CHAP failed; the target's log says how",
                     "give the host the keys in its `dhchap_key_file` and `dhchap_ctrl_key_file`"},
    [REFUSED_NO_KEY] = {"no_key", "it was asked for its key, and left without showing one",
                        "connect with the line that `laneway volume show` prints, which has "
                        "--dhchap-secret"},
    [REFUSED_PSK] = {"tls_handshake", "its TLS handshake failed; the target's log says how",
                     "give the host the key in its `psk_file`"},
    [REFUSED_CHANNEL] = {"tls_needed", "it did not come over TLS with its own key",
                         "connect with TLS, and the key in the host's `psk_file`"},
    [REFUSED_OVER_QUOTA] = {"no_room", "its tenant has its share of the target's connections",
                            "lower the tenant's `max_io_queues`, or disconnect some of its hosts"},
    [REFUSED_UNPROVEN] = {"unproven", "nothing shows that it is the host that it says",
                          "give the host a key with `laneway key create`, or `addresses`; or on "
                          "this machine, put its user in the tenant's `users`"},
    [REFUSED_ADDRESS] = {"wrong_address", "it did not come from one of the host's addresses",
                         "connect from one of its `addresses`, or add this one"},
    [REFUSED_UNAVAILABLE] = {"unavailable", "no volume of the subsystem is available",
                             "see why in `laneway status`; the host retries by itself"},
};

static void copy_nqn(char copy[NVME_NQN_FIELD_BYTES], const char *nqn)
{
    (void)snprintf(copy, NVME_NQN_FIELD_BYTES, "%s", nqn_valid(nqn) ? nqn : "");
}

static bool same_subject(const struct refusal_subject *one, const struct refusal_subject *other)
{
    return one->cause == other->cause && strcmp(one->address, other->address) == 0 &&
           strcmp(one->host_nqn, other->host_nqn) == 0 &&
           strcmp(one->subsystem_nqn, other->subsystem_nqn) == 0;
}

void refusals_add(enum refusal_cause cause, uint16_t status, const struct nvme_queue *queue,
                  const char *host_nqn, const char *subsystem_nqn)
{
    struct refusal_subject subject = {.cause = cause};
    copy_nqn(subject.host_nqn, host_nqn);
    copy_nqn(subject.subsystem_nqn, subsystem_nqn);
    /* A host that retries from port after port must not crowd the others out. */
    const char *peer = queue->peer, *port = strrchr(peer, ':');
    memcpy(subject.address, peer, port ? (size_t)(port - peer) : strlen(peer));

    unsigned place = 0;
    while (place < refusals.recent_count &&
           !same_subject(&refusals.recent[place].subject, &subject))
        place++;
    uint64_t count = place < refusals.recent_count ? refusals.recent[place].count + 1 : 1;
    place = MIN(place, MAX_REFUSALS - 1U);
    refusals.recent_count = MAX(refusals.recent_count, place + 1);
    memmove(&refusals.recent[1], &refusals.recent[0], place * sizeof(struct refusal));
    refusals.recent[0] =
        (struct refusal){subject, status & NVME_STATUS_MASK, count, CONTROL_CORE->now_ns};
    refusals.totals[subject.cause]++;
}
