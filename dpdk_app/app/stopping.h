/* What the target does between a stop signal and its exit. Control core only. */
#pragma once

#include <stdbool.h>

enum stop_outcome {
    STOPPED_CLEANLY,
    STOPPED_UNFLUSHED, /* a volume's last flush failed */
    STOPPED_STUCK,     /* a backend still holds I/O, so nothing may be freed */
};

/* Answers the commands that it has taken, ends every session, and flushes. Data cores must run. */
enum stop_outcome target_stop_serving(void);
