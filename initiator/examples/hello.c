/*
 * Writes a block in the throughput lane and reads it back in the latency lane, waiting in poll()
 * as an event loop would. It overwrites the volume's first block.
 *
 *     cc hello.c $(pkg-config --cflags --libs laneway) -o hello
 *     ./hello nvme+tcp://127.0.0.1/scratch
 */
#include <laneway.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

static int run(struct laneway *session)
{
    struct pollfd ready = {.fd = laneway_fd(session), .events = POLLIN};
    const struct laneway_completion *completion;
    int count = 0;
    laneway_submit(session);
    while (count == 0 && poll(&ready, 1, -1) > 0)
        count = laneway_reap(session, &completion, 1, 0);
    return count == 1 ? completion->result : -1;
}

static int greet(struct laneway *session, char *block, size_t block_bytes)
{
    memset(block, 0, block_bytes);
    (void)snprintf(block, block_bytes, "hello, laneway");
    struct laneway_request *request = laneway_get_request(session);
    laneway_prep_write(request, block, block_bytes, 0);
    laneway_set_lane(request, LANEWAY_LANE_THROUGHPUT);
    if (run(session) < 0)
        return -1;

    memset(block, 0, block_bytes);
    request = laneway_get_request(session);
    laneway_prep_read(request, block, block_bytes, 0);
    laneway_set_lane(request, LANEWAY_LANE_LATENCY);
    if (run(session) < 0)
        return -1;
    printf("%.*s\n", (int)block_bytes, block);
    return 0;
}

int main(int argc, char **argv)
{
    struct laneway *session;
    struct laneway_info info = {.size = sizeof(info)};
    int result = laneway_connect(argc == 2 ? argv[1] : "", NULL, &session);
    if (result == 0) {
        laneway_get_info(session, &info);
        char *block = laneway_alloc(session, info.block_bytes);
        result = block ? greet(session, block, info.block_bytes) : -1;
        laneway_free(session, block);
        laneway_close(session);
    }
    if (result < 0)
        (void)fprintf(stderr, "hello: %s\n", laneway_last_error());
    return result < 0;
}
