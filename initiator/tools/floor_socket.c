/* Headers and blocks over loopback TCP, received where they belong, and never parsed. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "initiator/tools/floor.h"
#include "initiator/tools/pattern.h"

enum { COMMAND_BYTES = 72, RESPONSE_BYTES = 24, MAX_UNITS = 128, SLICE_BYTES = 256 * KIB };

/* One direction of one end: a stream of units, each a header and perhaps a block. */
struct flow {
    size_t header_bytes, block_bytes;
    uint64_t moved_bytes;
};

struct end {
    int fd;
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
    static uint8_t header[COMMAND_BYTES * MAX_UNITS];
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
    for (unsigned i = 0; i < 2; i++)
        (void)setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

double socket_floor(const struct floor_job *job)
{
    int ends[2];
    connect_pair(ends);
    struct flow commands = {COMMAND_BYTES, job->writing ? job->bytes : 0};
    struct flow responses = {RESPONSE_BYTES, job->writing ? 0 : job->bytes};
    uint8_t *volume = floor_fork(job);
    if (volume) {
        struct end target = {ends[1], volume, VOLUME_BYTES / job->bytes, true, commands, responses};
        for (;;) {
            move(&target, &target.in, UINT64_MAX);
            move(&target, &target.out, units_of(&target.in));
        }
    }
    struct end host = {ends[0], malloc(job->depth * job->bytes), job->depth, false, responses,
                       commands};
    if (!host.memory)
        abort();
    /* Untouched memory is all one page, and would be sent from the cache. */
    for (size_t i = 0; i < job->depth * job->bytes; i += 4 * KIB)
        host.memory[i] = 1;
    uint64_t start_ns = monotonic_ns(), now_ns;
    while ((now_ns = monotonic_ns()) - start_ns < job->duration_ns) {
        move(&host, &host.out, units_of(&host.in) + job->depth);
        move(&host, &host.in, UINT64_MAX);
    }
    free(host.memory);
    return (double)units_of(&host.in) * NS_PER_SECOND / (double)(now_ns - start_ns);
}
