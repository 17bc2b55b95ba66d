/*
 * Anyone can make the target do a handshake's arithmetic. So that waits in a line on the control
 * core, which gives it a step at a time and at most half of its time. Control core only.
 */
#pragma once

#include "common/list.h"

struct handshake_step {
    struct list link; /* remove it to withdraw the step */
    void (*run)(struct handshake_step *step);
};

/* A step that waits already keeps its place. */
void handshakes_enqueue(struct handshake_step *step);
/* Once no step waits. */
void handshakes_stop(void);
