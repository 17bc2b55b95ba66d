/* liblaneway's transport, with a script for its target. The script answers the newest connection.
 */
#pragma once

#include "tests/fuzz/script.h"

enum initiator_action {
    /* The argument is the most that one read returns, or 0 for no limit. */
    TARGET_RAW,
    TARGET_PDU,
    CALLER_START,  /* the argument is the opcode; the body a struct command_params */
    SOCKET_NARROW, /* one send takes at most the argument's square, or with 0 all */
    INITIATOR_ACTION_COUNT,
};

extern struct line {
    struct script script;
    struct pdu_format format;
    struct pdu_reader sent;
    size_t start, end, read_limit_bytes, send_limit_bytes;
    bool closed;
} line;

/* Replaces what the target said before, which must all have been read. */
void line_say(struct step step);
