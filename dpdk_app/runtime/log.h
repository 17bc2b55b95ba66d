#pragma once

#include "common/util.h"

/* Control core only. Hosts can provoke lines, so a flood is counted instead of written. */
PRINTF_LIKE(1) void log_line(const char *format, ...);
/* For the few that no host can provoke, and that a flood must not hide. */
PRINTF_LIKE(1) void log_vital(const char *format, ...);
