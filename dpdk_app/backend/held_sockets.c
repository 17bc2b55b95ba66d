#include "dpdk_app/backend/held_sockets.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "dpdk_app/backend/backend_core.h"
#include "dpdk_app/runtime/descriptors.h"

enum { EMPTY = -1 };

static int slots[MAX_LOCAL_CLIENTS];
static unsigned slot_count;

/* Makes every ring's table like ours at that slot. Returns 0 or a negative errno. */
static int publish(unsigned slot)
{
    int error = 0;
    for (unsigned i = 1; i < core_count; i++) {
        struct uring *uring = &backend_cores[i]->uring;
        if (uring->error)
            continue;
        int result = uring->has_files
                         ? io_uring_register_files_update(&uring->ring, slot, &slots[slot], 1)
                         : io_uring_register_files(&uring->ring, slots, slot_count);
        uring->has_files |= result >= 0;
        error = error ?: MIN(result, 0);
    }
    return error;
}

static int replace(int old_fd, int new_fd)
{
    for (unsigned slot = 0; slot < slot_count; slot++) {
        if (slots[slot] == old_fd) {
            slots[slot] = new_fd;
            return publish(slot);
        }
    }
    return -EMFILE;
}

bool held_sockets_add(int fd, struct failure *why)
{
    if (!slot_count) {
        /* The kernel allows a table no longer than the limit on open files. */
        slot_count = MIN(descriptors_limit(), ARRAY_LENGTH(slots));
        for (unsigned slot = 0; slot < slot_count; slot++)
            slots[slot] = EMPTY;
    }
    int error = replace(EMPTY, fd);
    return !error ||
           FAIL(why, error,
                "io_uring cannot hold the session's socket, so its buffers would be unsafe: %s",
                strerror(-error));
}

void held_sockets_remove(int fd)
{
    (void)shutdown(fd, SHUT_RDWR);
    (void)replace(fd, EMPTY);
}
