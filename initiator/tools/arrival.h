/*
 * When the kernel received a reply, which may be long before the thread that drives many clients
 * looks. The linker puts this between the library and its sockets.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* For this thread's next receives. Only those of a client with one command out mean anything. */
void arrival_listen(bool listening);
/* Of the last bytes received since then, on the monotonic clock. 0 if no kernel socket had any. */
uint64_t arrival_ns(void);
