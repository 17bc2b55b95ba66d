#pragma once

#include <string.h>

#include "common/util.h"

/* NVMe's ASCII fields are padded with spaces, and not terminated. */
static inline void text_field_fill(char *field, size_t field_bytes, const char *text)
{
    for (size_t i = 0; i < field_bytes; i++)
        field[i] = (char)(*text ? *text++ : ' ');
}
#define TEXT_FIELD(field, text) text_field_fill(field, sizeof(field), text)
