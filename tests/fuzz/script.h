/*
 * A fuzzer's input is a script: steps between separators, so that a mutation which changes one
 * step's length leaves the others whole. Any bytes are a script. script.py writes them.
 */
#pragma once

#include <stdbool.h>
#include <stdnoreturn.h>

#include "common/freight.h"
#include "common/pdu_reader.h"

/* libFuzzer calls this. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

/* For --wrap, so that the compiler notices when the function changes. */
#define WRAPPED(function) __typeof__(function) __wrap_##function, __real_##function

struct script {
    const uint8_t *next, *end;
};

struct step {
    uint8_t action, argument;
    struct script body;
};

/* False at the end. */
bool script_next(struct script *script, struct step *step);
/* Takes bytes from the front, and zeroes where there are none left. */
void script_take(struct script *script, void *to, size_t bytes);

static inline size_t script_bytes(struct script script)
{
    return (size_t)(script.end - script.next);
}

enum { MAX_FRAMED_PAYLOAD_BYTES = 256 * KIB };
/*
 * Sends a header and the start of a payload as a PDU whose framing and digests are right, which
 * mutation alone would seldom make. PLEN is taken for the payload's length. Returns the header.
 */
union pdu_header script_send_pdu(struct script body, struct pdu_format format,
                                 freight_send_fn *send, void *stream);

/* Aborts, which has libFuzzer save the input. */
noreturn void finding(const char *what);
/* What the code under test sends must be whole PDUs, whatever it was sent. */
void check_pdus(struct pdu_reader *reader, struct pdu_input input);
