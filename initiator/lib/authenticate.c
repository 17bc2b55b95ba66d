/* The host's side of DH-HMAC-CHAP, on a queue whose Connect asked for it. */
#include <errno.h>
#include <string.h>

#include "common/dhchap.h"
#include "initiator/lib/controller.h"

struct attempt {
    struct queue *queue;
    const struct credentials *keys;
    struct dhchap exchange;
    struct dhchap_challenge own_challenge;
    union {
        struct dhchap_message message;
        uint8_t page[NVME_PAGE_BYTES];
    };
};

static bool transfer(struct attempt *attempt, uint8_t type, uint32_t bytes)
{
    struct nvme_command entry = {
        .opcode = NVME_FABRICS, .fabrics_type = type, .cdw10 = DHCHAP_CDW10, .cdw11 = bytes};
    int status = queue_execute(attempt->queue, entry, attempt->page, bytes, NULL);
    return !status ||
           (status > 0 && FAIL(attempt->queue->why, -ECONNREFUSED,
                               "the target broke off authentication with status %#x", status));
}

static bool send_message(struct attempt *attempt, size_t bytes)
{
    return transfer(attempt, NVME_FABRICS_AUTHENTICATION_SEND, bytes);
}

static bool give_up(struct attempt *attempt, enum dhchap_fault fault, int code, const char *reason)
{
    attempt->message = dhchap_failure(&attempt->exchange, DHCHAP_FAILURE2, fault);
    (void)send_message(attempt, DHCHAP_SHORT_BYTES);
    return FAIL(attempt->queue->why, code, "%s %s", attempt->exchange.subsystem_nqn, reason);
}

static bool receive_message(struct attempt *attempt, enum dhchap_kind kind)
{
    const struct dhchap_message *message = &attempt->message;
    const struct dhchap *exchange = &attempt->exchange;
    memset(attempt->page, 0, sizeof(attempt->page)); /* a target need not fill it */
    if (!transfer(attempt, NVME_FABRICS_AUTHENTICATION_RECEIVE, sizeof(attempt->page)))
        return false;
    if (message->kind == DHCHAP_FAILURE1)
        return FAIL(attempt->queue->why, -EACCES,
                    "%s did not accept the DH-HMAC-CHAP key of host %s%s (reason %u)",
                    exchange->subsystem_nqn, exchange->host_nqn,
                    attempt->keys->controller.kind ? ", or has no controller key for it" : "",
                    message->failure.fault);
    return (message->kind == kind && message->transaction == exchange->transaction) ||
           give_up(attempt, DHCHAP_BAD_MESSAGE, -EPROTO, "sent an unexpected DH-HMAC-CHAP message");
}

static bool negotiate(struct attempt *attempt)
{
    struct dhchap_offer offer = {DHCHAP_PROTOCOL};
    for (enum key_hash hash = HASH_SHA256; hash < HASH_COUNT; hash++)
        offer.hashes[offer.hash_count++] = hash;
    for (unsigned group = 0; group < DHCHAP_GROUP_COUNT; group++)
        offer.groups[offer.group_count++] = group;
    attempt->message =
        (struct dhchap_message){DHCHAP_NEGOTIATE, .transaction = attempt->exchange.transaction,
                                .negotiate = {0, 1, {offer}}};
    return send_message(attempt, DHCHAP_SHORT_BYTES + sizeof(offer));
}

static bool reply(struct attempt *attempt)
{
    const struct dhchap_message asked = attempt->message;
    struct dhchap *exchange = &attempt->exchange;
    if (!asked.hash || asked.hash >= HASH_COUNT || asked.hash_bytes != hash_bytes(asked.hash) ||
        asked.group >= DHCHAP_GROUP_COUNT || asked.public_bytes != dhchap_public_bytes(asked.group))
        return give_up(attempt, DHCHAP_BAD_PAYLOAD, -EPROTO, "sent a malformed challenge");
    exchange->hash = asked.hash;
    exchange->group = asked.group;
    struct dhchap_challenge challenge = {asked.sequence};
    memcpy(challenge.value, asked.values, asked.hash_bytes);

    struct dhchap_message *message = &attempt->message;
    *message = (struct dhchap_message){DHCHAP_REPLY, .transaction = exchange->transaction};
    message->hash_bytes = asked.hash_bytes;
    message->public_bytes = asked.public_bytes;
    if (attempt->keys->controller.kind) {
        message->mutual = true;
        message->sequence = attempt->own_challenge.sequence;
        memcpy(message->values + asked.hash_bytes, attempt->own_challenge.value, asked.hash_bytes);
    }
    size_t sums_bytes = (size_t)2 * asked.hash_bytes;
    if (!dhchap_make_public(exchange, message->values + sums_bytes) ||
        !dhchap_agree(exchange, asked.values + asked.hash_bytes) ||
        !dhchap_respond(exchange, DHCHAP_HOST, &attempt->keys->dhchap, &challenge, message->values))
        return give_up(attempt, DHCHAP_BAD_PAYLOAD, -EPROTO, "sent a challenge that has no answer");
    return send_message(attempt, DHCHAP_FIXED_BYTES + sums_bytes + asked.public_bytes);
}

static bool judge_target(struct attempt *attempt)
{
    const struct dhchap *exchange = &attempt->exchange;
    if (!attempt->keys->controller.kind)
        return true;
    if (!dhchap_verify(exchange, DHCHAP_CONTROLLER, &attempt->keys->controller,
                       &attempt->own_challenge, attempt->message.values))
        return give_up(attempt, DHCHAP_FAILED, -EACCES,
                       "did not prove that it has the key in dhchap_ctrl_key_file");
    attempt->message =
        (struct dhchap_message){DHCHAP_SUCCESS2, .transaction = exchange->transaction};
    return send_message(attempt, DHCHAP_FIXED_BYTES);
}

bool controller_authenticate(const struct controller *controller, struct queue *queue)
{
    struct attempt attempt = {queue,
                              controller->settings.keys,
                              {controller->settings.address->host_nqn, controller->subsystem_nqn}};
    if (!attempt.keys->dhchap.kind)
        return FAIL(queue->why, -EACCES, "%s wants host %s to authenticate; give dhchap_key_file",
                    attempt.exchange.subsystem_nqn, attempt.exchange.host_nqn);
    if (!dhchap_make_challenge(&attempt.own_challenge))
        return FAIL(queue->why, -EIO, "OpenSSL has no random numbers");
    attempt.exchange.transaction = (uint16_t)attempt.own_challenge.sequence;
    bool passed = negotiate(&attempt) && receive_message(&attempt, DHCHAP_CHALLENGE) &&
                  reply(&attempt) && receive_message(&attempt, DHCHAP_SUCCESS1) &&
                  judge_target(&attempt);
    dhchap_end(&attempt.exchange);
    return passed;
}
