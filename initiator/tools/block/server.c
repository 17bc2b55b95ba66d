#include "initiator/tools/block/server.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/util.h"

enum { SESSION_EVENT = UBLK_DEPTH }; /* the user data of what is no tag */

struct server {
    struct laneway *session;
    struct io_uring ring;
    int fd;
    const struct ublksrv_io_desc *requests; /* by tag */
    uint8_t *buffers;
    unsigned stopped_count; /* of tags that the kernel has taken back */
};

static uint8_t *buffer_of(const struct server *server, size_t tag)
{
    return server->buffers + tag * UBLK_BUFFER_BYTES;
}

/* The ring has an entry for each tag, and one for the session. */
static void fetch(struct server *server, unsigned command, unsigned tag, int result)
{
    struct ublksrv_io_cmd body = {
        .tag = tag, .result = result, .addr = (uintptr_t)buffer_of(server, tag)};
    struct io_uring_sqe *entry = io_uring_get_sqe(&server->ring);
    io_uring_prep_rw(IORING_OP_URING_CMD, entry, server->fd, NULL, 0, 0);
    entry->cmd_op = _IOWR('u', command, body);
    memcpy((uint8_t *)entry + offsetof(struct io_uring_sqe, cmd), &body, sizeof(body));
    io_uring_sqe_set_data64(entry, tag);
}

static void watch_session(struct server *server)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&server->ring);
    io_uring_prep_poll_add(entry, laneway_fd(server->session), POLLIN);
    io_uring_sqe_set_data64(entry, SESSION_EVENT);
}

static void start(struct server *server, unsigned tag)
{
    const struct ublksrv_io_desc *asked = &server->requests[tag];
    uint64_t offset = asked->start_sector << SECTOR_SHIFT;
    size_t bytes = (size_t)asked->nr_sectors << SECTOR_SHIFT;
    unsigned operation = ublksrv_get_op(asked);
    if (operation > UBLK_IO_OP_DISCARD && operation != UBLK_IO_OP_WRITE_ZEROES) {
        fetch(server, UBLK_IO_COMMIT_AND_FETCH_REQ, tag, -EOPNOTSUPP);
        return;
    }
    struct laneway_request *request = laneway_get_request(server->session); /* one for each tag */
    if (operation == UBLK_IO_OP_READ)
        laneway_prep_read(request, buffer_of(server, tag), bytes, offset);
    else if (operation == UBLK_IO_OP_WRITE)
        laneway_prep_write(request, buffer_of(server, tag), bytes, offset);
    else if (operation == UBLK_IO_OP_FLUSH)
        laneway_prep_flush(request);
    else if (operation == UBLK_IO_OP_DISCARD)
        laneway_prep_discard(request, bytes, offset);
    else
        laneway_prep_write_zeroes(request, bytes, offset);
    if (operation == UBLK_IO_OP_WRITE_ZEROES && !(asked->op_flags & UBLK_IO_F_NOUNMAP))
        laneway_set_deallocate(request);
    if (asked->op_flags & UBLK_IO_F_FUA)
        laneway_set_fua(request);
    laneway_set_user_data(request, tag);
}

static void take_events(struct server *server)
{
    struct io_uring_cqe *event;
    while (io_uring_peek_cqe(&server->ring, &event) == 0) {
        if (event->user_data == SESSION_EVENT)
            watch_session(server);
        else if (event->res == UBLK_IO_RES_OK)
            start(server, event->user_data);
        else
            server->stopped_count++;
        io_uring_cqe_seen(&server->ring, event);
    }
}

/* False once the session has ended. */
static bool commit_finished(struct server *server)
{
    const struct laneway_completion *finished[UBLK_DEPTH];
    int count = laneway_reap(server->session, finished, UBLK_DEPTH, 0);
    for (int i = 0; i < count; i++) {
        const struct ublksrv_io_desc *asked = &server->requests[finished[i]->user_data];
        int moved_bytes = ublksrv_get_op(asked) <= UBLK_IO_OP_WRITE
                              ? (int)(asked->nr_sectors << SECTOR_SHIFT)
                              : 0;
        int error = finished[i]->result == -ENOSPC ? -ENOSPC : -EIO;
        fetch(server, UBLK_IO_COMMIT_AND_FETCH_REQ, finished[i]->user_data,
              finished[i]->result ? error : moved_bytes);
    }
    return count >= 0;
}

const char *serve_device(const struct ublk *device, struct laneway *session, int ready_fd)
{
    char path[UBLK_PATH_BYTES];
    (void)snprintf(path, sizeof(path), "/dev/ublkc%u", device->id);
    struct server server = {session, .fd = open(path, O_RDWR | O_CLOEXEC)};
    if (server.fd < 0 ||
        (server.requests = mmap(
             NULL, roundup(UBLK_DEPTH * sizeof(*server.requests), (size_t)getpagesize()), PROT_READ,
             MAP_SHARED | MAP_POPULATE, server.fd, UBLKSRV_CMD_BUF_OFFSET)) == MAP_FAILED)
        return strerror(errno);
    if (!(server.buffers = laneway_alloc(session, (size_t)UBLK_DEPTH * UBLK_BUFFER_BYTES)) ||
        laneway_fd(session) < 0)
        return laneway_last_error();
    int result = io_uring_queue_init(UBLK_DEPTH + 1, &server.ring, 0);
    if (result < 0)
        return strerror(-result);
    for (unsigned tag = 0; tag < UBLK_DEPTH; tag++)
        fetch(&server, UBLK_IO_FETCH_REQ, tag, 0);
    watch_session(&server);
    if (io_uring_submit(&server.ring) < 0 || write(ready_fd, "", 1) != 1)
        return "cannot fetch the device's requests";
    while (server.stopped_count < UBLK_DEPTH) {
        if ((result = io_uring_submit_and_wait(&server.ring, 1)) < 0 && result != -EINTR)
            return strerror(-result);
        take_events(&server);
        laneway_submit(session);
        if (!commit_finished(&server))
            return laneway_last_error();
    }
    return NULL;
}
