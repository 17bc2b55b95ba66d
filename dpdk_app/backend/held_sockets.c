#include "dpdk_app/backend/held_sockets.h"

#include <string.h>
#include <sys/socket.h>

#include "dpdk_app/runtime/core.h"
#include "dpdk_app/runtime/descriptors.h"
#include "dpdk_app/runtime/log.h"

enum { EMPTY = -1 };

static int slots[MAX_LOCAL_CLIENTS];
static unsigned slot_count;

/* Makes every ring's table like ours at that slot. */
static void publish(unsigned slot)
{
    for (unsigned i = 1; i < core_count; i++) {
        struct uring *uring = &cores[i]->dispatcher.backends.uring;
        if (uring->error)
            continue;
        int result = uring->has_files
                         ? io_uring_register_files_update(&uring->ring, slot, &slots[slot], 1)
                         : io_uring_register_files(&uring->ring, slots, slot_count);
        if (result < 0)
            log_line("io_uring cannot hold a local client's socket: %s", strerror(-result));
        else
            uring->has_files = true;
    }
}

static void replace(int old_fd, int new_fd)
{
    for (unsigned slot = 0; slot < slot_count; slot++) {
        if (slots[slot] == old_fd) {
            slots[slot] = new_fd;
            publish(slot);
            return;
        }
    }
}

void held_sockets_add(int fd)
{
    if (!slot_count) {
        /* The kernel allows a table no longer than the limit on open files. */
        slot_count = MIN(descriptors_limit(), ARRAY_LENGTH(slots));
        for (unsigned slot = 0; slot < slot_count; slot++)
            slots[slot] = EMPTY;
    }
    replace(EMPTY, fd);
}

void held_sockets_remove(int fd)
{
    (void)shutdown(fd, SHUT_RDWR);
    replace(fd, EMPTY);
}
