/* Headers and blocks over loopback TCP, received where they belong, and never parsed. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "initiator/tools/floor.h"
#include "initiator/tools/pattern.h"

enum { COMMAND_BYTES = 72, RESPONSE_BYTES = 24, MAX_UNITS = 128, SLICE_BYTES = 500 * KIB };

/* One direction of one end: a stream of units, each a header and perhaps a block. */
struct flow {
    size_t header_bytes, block_bytes;
    uint64_t moved_bytes;
};

struct end {
    alignas(128) int fd;
    uint8_t *memory;
    size_t block_count;
    bool scattered;
    struct flow in, out;
};

static uint64_t units_of(const struct flow *flow)
{
    return flow->moved_bytes / (flow->header_bytes + flow->block_bytes);
}

/* Moves what the socket will, of the units before `limit`. */
static void move(struct end *end, struct flow *flow, uint64_t limit)
{
    static _Thread_local uint8_t header[COMMAND_BYTES * MAX_UNITS];
    struct iovec pieces[2 * MAX_UNITS], *next = pieces;
    size_t unit_bytes = flow->header_bytes + flow->block_bytes,
           skip = flow->moved_bytes % unit_bytes;
    uint64_t first = units_of(flow);
    uint64_t count = MIN(MIN(limit - first, MAX_UNITS), howmany(SLICE_BYTES, unit_bytes));
    if (!count)
        return;
    if (!flow->block_bytes)
        *next++ = (struct iovec){header, count * unit_bytes - skip};
    for (uint64_t unit = first; flow->block_bytes && unit < first + count; unit++, skip = 0) {
        size_t block = (end->scattered ? scramble(unit) : unit) % end->block_count;
        size_t in_header = MIN(skip, flow->header_bytes), in_block = skip - in_header;
        *next++ = (struct iovec){header, flow->header_bytes - in_header};
        *next++ = (struct iovec){end->memory + block * flow->block_bytes + in_block,
                                 flow->block_bytes - in_block};
    }
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = next - pieces};
    ssize_t moved = flow == &end->in ? recvmsg(end->fd, &message, MSG_DONTWAIT)
                                     : sendmsg(end->fd, &message, MSG_DONTWAIT);
    flow->moved_bytes += MAX(moved, 0);
}

static void connect_pair(int ends[2])
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *any = (struct sockaddr *)&address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, any, sizeof(address)) || listen(listener, 1) ||
        getsockname(listener, any, &(socklen_t){sizeof(address)}) ||
        connect(ends[0], any, sizeof(address)) || (ends[1] = accept(listener, NULL, NULL)) < 0)
        abort();
    close(listener);
    for (unsigned i = 0; i < 2; i++)
        (void)setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static void serve(struct floor_job *job)
{
    struct end *target = job->shared;
    while (!job->over) {
        move(target, &target->in, UINT64_MAX);
        move(target, &target->out, units_of(&target->in));
    }
}

static uint64_t ask(const struct floor_job *job)
{
    struct end *host = (struct end *)job->shared + 1;
    for (uint64_t end_ns = monotonic_ns() + job->duration_ns; monotonic_ns() < end_ns;) {
        move(host, &host->out, units_of(&host->in) + job->depth);
        move(host, &host->in, UINT64_MAX);
    }
    return units_of(&host->in);
}

uint64_t socket_floor(struct floor_job *job)
{
    int sockets[2];
    connect_pair(sockets);
    uint8_t *buffers = malloc(job->depth * job->bytes);
    if (!buffers)
        abort();
    /* Untouched memory is all one page, and would be sent from the cache. */
    memset(buffers, 1, job->depth * job->bytes);
    struct flow commands = {COMMAND_BYTES, job->writing ? job->bytes : 0};
    struct flow responses = {RESPONSE_BYTES, job->writing ? 0 : job->bytes};
    struct end ends[] = {
        {sockets[1], job->volume, VOLUME_BYTES / job->bytes, true, commands, responses},
        {sockets[0], buffers, job->depth, false, responses, commands}};
    job->shared = ends;
    uint64_t count = floor_run(job, serve, ask);
    job->shared = NULL;
    free(buffers);
    close(sockets[0]);
    close(sockets[1]);
    return count;
}
