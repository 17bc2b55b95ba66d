#include "dpdk_app/runtime/log.h"

#include <poll.h>
#include <rte_log.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_LINES_PER_S = 50 };

/* If nobody reads the log, a line is lost; to wait would stop every admin queue. */
static bool has_room(void)
{
    return poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) > 0;
}

__attribute__((format(printf, 1, 0))) static void write_line(const char *format, va_list arguments)
{
    char line[1024];
    (void)vsnprintf(line, sizeof(line), format, arguments);
    char shown[4 * sizeof(line)], *next = shown; /* an escape has four characters */
    /* Peers choose some of the text, and a terminal must show it instead of obeying it. */
    for (const char *each = line; *each; each++) {
        if (*each >= ' ' && *each <= '~')
            *next++ = *each;
        else
            next += sprintf(next, "\\x%02x", (unsigned char)*each);
    }
    *next = '\0';
    RTE_LOG(NOTICE, USER1, "laneway: %s\n", shown);
}

void log_line(const char *format, ...)
{
    if (!has_room())
        return;
    static uint64_t second;
    static unsigned lines;
    uint64_t now_s = monotonic_ns() / NS_PER_SECOND;
    if (now_s != second) {
        if (lines > MAX_LINES_PER_S)
            RTE_LOG(NOTICE, USER1, "laneway: %u lines left out\n", lines - MAX_LINES_PER_S);
        second = now_s;
        lines = 0;
    }
    if (++lines > MAX_LINES_PER_S)
        return;

    va_list arguments;
    va_start(arguments, format);
    write_line(format, arguments);
    va_end(arguments);
}

void log_vital(const char *format, ...)
{
    if (!has_room())
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line(format, arguments);
    va_end(arguments);
}
