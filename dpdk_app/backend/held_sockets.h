/*
 * A disk goes on filling a buffer after the process that asked has died, and a local client reuses
 * its buffers once its socket closes. So each data core's io_uring holds that socket too: the
 * kernel frees a ring's files only after the ring's last transfer. Control core only.
 */
#pragma once

#include "common/failure.h"

/* After a failure, the client must not be given zero-copy I/O. */
bool held_sockets_add(int fd, struct failure *why);
/* Hangs up at once, though some kernels let go of the socket up to a second later. */
void held_sockets_remove(int fd);
