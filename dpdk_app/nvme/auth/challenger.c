#include "dpdk_app/nvme/auth/challenger.h"

#include <string.h>

struct dhchap_choices dhchap_allowed = DHCHAP_ALL_CHOICES;

static void fail(struct challenger *self, enum dhchap_fault fault, const char *complaint)
{
    self->outgoing = dhchap_failure(&self->exchange, DHCHAP_FAILURE1, fault);
    self->complaint = complaint;
    self->state = OWING_FAILURE;
}

static unsigned bitmap_of(const uint8_t *ids, unsigned count)
{
    unsigned bitmap = 0;
    for (unsigned i = 0; i < MIN(count, DHCHAP_MAX_IDS); i++)
        bitmap |= ids[i] < 32 ? 1U << ids[i] : 0;
    return bitmap;
}

static const struct dhchap_offer *find_offer(const struct dhchap_message *message, size_t bytes)
{
    size_t count =
        MIN((bytes - DHCHAP_SHORT_BYTES) / sizeof(struct dhchap_offer),
            MIN(message->negotiate.offer_count, ARRAY_LENGTH(message->negotiate.offers)));
    for (size_t i = 0; i < count; i++) {
        if (message->negotiate.offers[i].protocol == DHCHAP_PROTOCOL)
            return &message->negotiate.offers[i];
    }
    return NULL;
}

static void challenge(struct challenger *self, struct dhchap_choices choices, const struct key *key)
{
    /* The hash that fits the key, and the cheapest group that does hide the exchange. */
    struct dhchap *exchange = &self->exchange;
    unsigned fitting = choices.hashes & 1U << key->transform;
    unsigned real_groups = choices.groups & ~(1U << DHCHAP_GROUP_NULL);
    exchange->hash = __builtin_ctz(fitting ?: choices.hashes);
    exchange->group = __builtin_ctz(real_groups ?: choices.groups);
    struct dhchap_message *message = &self->outgoing;
    *message = (struct dhchap_message){DHCHAP_CHALLENGE, .transaction = exchange->transaction};
    message->hash = exchange->hash;
    message->hash_bytes = hash_bytes(exchange->hash);
    message->group = exchange->group;
    message->public_bytes = dhchap_public_bytes(exchange->group);
    if (!dhchap_make_challenge(&self->challenge) ||
        !dhchap_make_public(exchange, message->values + message->hash_bytes)) {
        fail(self, DHCHAP_FAILED, "OpenSSL could not make a challenge");
        return;
    }
    message->sequence = self->challenge.sequence;
    memcpy(message->values, self->challenge.value, message->hash_bytes);
    self->state = OWING_CHALLENGE;
}

static void hear_negotiate(struct challenger *self, const struct dhchap_message *message,
                           size_t bytes, const struct key *key)
{
    self->exchange.transaction = message->transaction;
    const struct dhchap_offer *offer = find_offer(message, bytes);
    if (!offer) {
        fail(self, DHCHAP_PROTOCOL_UNUSABLE, "it does not offer DH-HMAC-CHAP");
        return;
    }
    struct dhchap_choices choices = {
        bitmap_of(offer->hashes, offer->hash_count) & dhchap_allowed.hashes,
        bitmap_of(offer->groups, offer->group_count) & dhchap_allowed.groups};
    if (message->negotiate.concatenation)
        fail(self, DHCHAP_CONCATENATION_MISMATCH, "it wants to derive TLS's key; give it a PSK");
    else if (!choices.hashes)
        fail(self, DHCHAP_HASH_UNUSABLE, "it offers no hash that is allowed");
    else if (!choices.groups)
        fail(self, DHCHAP_GROUP_UNUSABLE, "it offers no Diffie-Hellman group that is allowed");
    else
        challenge(self, choices, key);
}

static void succeed(struct challenger *self, const struct dhchap_message *reply,
                    const struct key *controller_key)
{
    struct dhchap_challenge asked = {reply->sequence};
    memcpy(asked.value, reply->values + reply->hash_bytes, reply->hash_bytes);
    struct dhchap_message *message = &self->outgoing;
    *message = (struct dhchap_message){DHCHAP_SUCCESS1, .transaction = reply->transaction};
    message->hash_bytes = reply->hash_bytes;
    message->mutual = reply->mutual;
    self->state = OWING_SUCCESS;
    if (!reply->mutual)
        return;
    if (!controller_key)
        fail(self, DHCHAP_FAILED, "it wants the target's proof, but has no controller key here");
    else if (memcmp(asked.value, self->challenge.value, reply->hash_bytes) == 0)
        fail(self, DHCHAP_BAD_PAYLOAD, "it returned our own challenge");
    else if (!dhchap_respond(&self->exchange, DHCHAP_CONTROLLER, controller_key, &asked,
                             message->values))
        fail(self, DHCHAP_FAILED, "OpenSSL could not make a response");
}

static bool find_pair(struct challenger *self, const struct dhchap_message *reply,
                      const struct key_pair *pairs, unsigned pair_count)
{
    for (self->shown_pair = 0; self->shown_pair < pair_count; self->shown_pair++) {
        if (dhchap_verify(&self->exchange, DHCHAP_HOST, pairs[self->shown_pair].host,
                          &self->challenge, reply->values))
            return true;
    }
    return false;
}

static void hear_reply(struct challenger *self, const struct dhchap_message *reply, size_t bytes,
                       const struct key_pair *pairs, unsigned pair_count)
{
    struct dhchap *exchange = &self->exchange;
    size_t sums_bytes = (size_t)2 * hash_bytes(exchange->hash);
    if (reply->hash_bytes != hash_bytes(exchange->hash) || reply->mutual > 1 ||
        reply->public_bytes != dhchap_public_bytes(exchange->group) ||
        bytes < DHCHAP_FIXED_BYTES + sums_bytes + reply->public_bytes)
        fail(self, DHCHAP_BAD_PAYLOAD, "its reply is malformed");
    else if (!dhchap_agree(exchange, reply->values + sums_bytes))
        fail(self, DHCHAP_BAD_PAYLOAD, "its Diffie-Hellman value is out of range");
    else if (!find_pair(self, reply, pairs, pair_count))
        fail(self, DHCHAP_FAILED, "its key is wrong");
    else
        succeed(self, reply, pairs[self->shown_pair].controller);
}

void challenger_hear(struct challenger *self, const uint8_t *data, size_t bytes,
                     const struct key_pair *pairs, unsigned pair_count)
{
    struct dhchap_message message = {0};
    memcpy(&message, data, MIN(bytes, sizeof(message)));
    bool belongs = message.transaction == self->exchange.transaction;
    if (bytes < DHCHAP_SHORT_BYTES) {
        fail(self, DHCHAP_BAD_PAYLOAD, "its message is too short");
    } else if (!pair_count) {
        fail(self, DHCHAP_FAILED, "its key has been taken away");
    } else if (message.kind == DHCHAP_NEGOTIATE && self->state == AWAITING_NEGOTIATE) {
        hear_negotiate(self, &message, bytes, pairs->host);
    } else if (message.kind == DHCHAP_REPLY && self->state == AWAITING_REPLY && belongs) {
        hear_reply(self, &message, bytes, pairs, pair_count);
    } else if (message.kind == DHCHAP_SUCCESS2 && self->state == AWAITING_SUCCESS && belongs) {
        self->state = CHALLENGE_PASSED;
    } else if (message.kind == DHCHAP_FAILURE2) {
        self->complaint =
            self->state == AWAITING_SUCCESS ? "it has another controller key" : "it gave up";
        self->state = CHALLENGE_FAILED;
    } else {
        fail(self, DHCHAP_BAD_MESSAGE, "its message is out of order");
    }
    if (self->state != OWING_CHALLENGE)
        dhchap_end(&self->exchange);
}

bool challenger_speak(struct challenger *self, uint8_t *data, size_t bytes)
{
    const struct dhchap_message *message = &self->outgoing;
    size_t needed_bytes = DHCHAP_SHORT_BYTES;
    enum challenger_state next = CHALLENGE_FAILED;
    if (self->state == OWING_CHALLENGE) {
        needed_bytes = DHCHAP_FIXED_BYTES + message->hash_bytes + message->public_bytes;
        next = AWAITING_REPLY;
    } else if (self->state == OWING_SUCCESS) {
        needed_bytes = DHCHAP_FIXED_BYTES + (message->mutual ? message->hash_bytes : 0);
        next = message->mutual ? AWAITING_SUCCESS : CHALLENGE_PASSED;
    } else if (self->state != OWING_FAILURE) {
        return false;
    }
    if (bytes < needed_bytes)
        return false;
    memset(mempcpy(data, message, needed_bytes), 0, bytes - needed_bytes);
    self->state = next;
    return true;
}
