#include "dpdk_app/core/log.h"

#include <poll.h>
#include <rte_log.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_LINES_PER_S = 50 };

void log_line(const char *format, ...)
{
    /* If nobody reads the log, a line is lost; to wait would stop every admin queue. */
    if (poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) <= 0)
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

    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    RTE_LOG(NOTICE, USER1, "laneway: %s\n", line);
}
