/*
 * Where the targets of one volume find each other: a RADOS object that each of them watches. Its
 * data gives each a seat, and an attribute holds the owner's note. Both are stored formats.
 */
#pragma once

#include <jansson.h>

#include "dpdk_app/backend/rbd/session.h"
#include "dpdk_app/backend/rbd/succession.h"

#define NOTE_ATTRIBUTE "reservations"

struct meeting {
    struct session *session;
    char object[64];
    uint64_t watch;     /* 0 while there is none */
    uint64_t seated_id; /* the client that last had `seat` */
    unsigned seat;

    /* These run on Ceph's threads. The first hears a roll call, and gives the answer. */
    json_t *(*answer)(struct meeting *meeting, const json_t *call);
    void (*lost)(struct meeting *meeting);
};

/* These block, and return 0 or a negative errno. */
int meeting_watch(struct meeting *meeting);
void meeting_unwatch(struct meeting *meeting);
/* -ESTALE if this client has been accused, and -EUSERS if no seat is free. */
int meeting_take_seat(struct meeting *meeting, uint64_t holder_id);
int meeting_has_seat(struct meeting *meeting, uint64_t id, bool *has_seat);
int meeting_accuse(struct meeting *meeting, uint64_t id);
/* `answers` becomes a list with each other watcher's "id", and its answer if that came in time. */
int meeting_call_roll(struct meeting *meeting, const json_t *call, json_t **answers);
/* The caller frees it. */
int meeting_read_note(struct meeting *meeting, char **note);
