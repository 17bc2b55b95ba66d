/*
 * Anyone can make the target do a handshake's arithmetic. So that waits in a line on the control
 * core, which gives it a step at a time and at most half of its time. Sources take turns, so
 * one that floods the line delays only itself. Control core only.
 */
#pragma once

#include "common/list.h"

struct handshake_step {
    struct list link; /* remove it to withdraw the step */
    void (*run)(struct handshake_step *step);
    uint32_t source;
    uint64_t round;
};

/*
 * A source is the address in `peer`, with the host that it says it is: "" if it has yet to say.
 * A step that waits already keeps its place.
 */
void handshakes_enqueue(struct handshake_step *step, const char *peer, const char *host_nqn);
