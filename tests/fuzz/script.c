#include "tests/fuzz/script.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const uint8_t separator[] = {0xfe, 0xed, 0xfa, 0xce};

bool script_next(struct script *script, struct step *step)
{
    if (script->next == script->end)
        return false;
    const uint8_t *end = memmem(script->next, script_bytes(*script), separator, sizeof(separator));
    step->body = (struct script){script->next, end ?: script->end};
    script->next = end ? end + sizeof(separator) : script->end;
    script_take(&step->body, &step->action, 1);
    script_take(&step->body, &step->argument, 1);
    return true;
}

void script_take(struct script *script, void *to, size_t bytes)
{
    size_t given = MIN(bytes, script_bytes(*script));
    memcpy(to, script->next, given);
    memset((uint8_t *)to + given, 0, bytes - given);
    script->next += given;
}

union pdu_header script_send_pdu(struct script body, struct pdu_format format,
                                 freight_send_fn *send, void *stream)
{
    static struct freight freight;
    static uint8_t payload[MAX_FRAMED_PAYLOAD_BYTES];
    union pdu_header header = {0};
    unsigned header_bytes = script_bytes(body) ? pdu_header_bytes(*body.next) : 0;
    if (!header_bytes)
        return (union pdu_header){.common.type = UINT8_MAX};
    script_take(&body, &header, header_bytes);
    uint32_t payload_bytes = header.common.total_bytes % (MAX_FRAMED_PAYLOAD_BYTES + 1);
    script_take(&body, payload, payload_bytes);
    struct freight_remainder none = {.start = FREIGHT_MAX_BYTES, .end = FREIGHT_MAX_BYTES};
    freight_load(&freight, format, &header, payload, payload_bytes);
    (void)freight_send(&freight, &none, send, stream); /* what does not fit is lost */
    return header;
}

void finding(const char *what)
{
    (void)fprintf(stderr, "finding: %s\n", what);
    abort();
}

void check_pdus(struct pdu_reader *reader, struct pdu_input input)
{
    enum pdu_event event;
    while ((event = pdu_reader_step(reader, &input)) != PDU_NEEDS_BYTES) {
        if (event == PDU_MALFORMED)
            finding(reader->fault.reason);
        if (event == PDU_FINISHED && reader->payload_damaged)
            finding("a data digest is wrong");
        if (event == PDU_HEADER_READ && reader->header.common.type <= PDU_IC_RESPONSE)
            reader->digests = reader->header.initialize.digests;
    }
}
