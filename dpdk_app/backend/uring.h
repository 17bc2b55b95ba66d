/* One core's io_uring, shared by its file volumes. */
#pragma once

#include <liburing.h>

#include "dpdk_app/backend/volume.h"

struct uring {
    struct io_uring ring;
    int error; /* why the kernel gave no ring, or 0 */
    unsigned in_flight;
    bool has_files; /* see held_sockets.h */
};

/* While the ring dozes, completions signal `wake_fd`. */
void uring_init(struct uring *uring, int wake_fd);
void uring_destroy(struct uring *uring);

/* An entry whose result goes to the `resume` of the I/O that is its data, or NULL if the kernel
 * takes no more now. */
struct io_uring_sqe *uring_entry(struct uring *uring);
void uring_flush(struct uring *uring);
bool uring_poll(struct uring *uring);

/* True if the core must still poll. */
bool uring_doze(struct uring *uring, bool dozing);
