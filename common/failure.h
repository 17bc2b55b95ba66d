/* Why something failed, in words for the person who asked for it. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>

#include "common/util.h"

struct failure {
    int code; /* a negative errno */
    char text[768];
};

PRINTF_LIKE(3)
static inline void failure_set(struct failure *why, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(why->text, sizeof(why->text), format, arguments);
    va_end(arguments);
    why->code = code;
}

/* Records a failure, and is false: `return FAIL(why, -EINVAL, "...")`. */
#define FAIL(why, ...) (failure_set(why, __VA_ARGS__), false)
