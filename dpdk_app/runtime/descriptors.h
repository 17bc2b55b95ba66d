/* The process's limit on open files, and what a listening socket does when that is reached. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Raises the soft limit to the hard one, and sets a descriptor aside for refusals. */
void descriptors_prepare(void);
/* As it is now: prlimit can change it. */
uint64_t descriptors_limit(void);
bool descriptors_ran_out(int error);

/*
 * Control core: takes the caller that accept had no descriptor for, sends it `farewell` unless that
 * is NULL, and hangs up. Left waiting, it would learn nothing, and keep the socket ready for ever.
 */
void descriptors_turn_away(int listening_fd, const char *farewell);

/* For a process that is about to exit: closes all but the standard three and Unix sockets. */
void descriptors_close_all_but_local(void);
