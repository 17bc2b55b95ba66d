/* The controller's side of DH-HMAC-CHAP, as messages in and out. It knows nothing of queues. */
#pragma once

#include "common/dhchap.h"

/* What hosts may choose from: bitmaps, by NVMe's numbers. */
extern struct dhchap_choices {
    unsigned hashes, groups;
} dhchap_allowed;
#define DHCHAP_ALL_CHOICES \
    ((struct dhchap_choices){(1U << HASH_COUNT) - 2, (1U << DHCHAP_GROUP_COUNT) - 1})

enum challenger_state {
    AWAITING_NEGOTIATE,
    OWING_CHALLENGE,
    AWAITING_REPLY,
    OWING_SUCCESS,
    AWAITING_SUCCESS, /* the host's verdict on us */
    OWING_FAILURE,
    CHALLENGE_PASSED,
    CHALLENGE_FAILED,
};

struct challenger {
    enum challenger_state state;
    const char *complaint; /* why it failed */
    unsigned shown_pair;   /* the one that its reply fitted */
    struct dhchap exchange;
    struct dhchap_challenge challenge;
    struct dhchap_message outgoing;
};

/* A key that the host may have, and the controller's that goes with it, which may be NULL. */
struct key_pair {
    const struct key *host, *controller;
};

/* This is slow. */
void challenger_hear(struct challenger *self, const uint8_t *data, size_t bytes,
                     const struct key_pair *pairs, unsigned pair_count);
/* Fills all of `data`. False, with nothing changed, if it owes no message or that does not fit. */
bool challenger_speak(struct challenger *self, uint8_t *data, size_t bytes);
