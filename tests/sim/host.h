/* A simulated host: one controller with one I/O queue, which it abandons now and then. */
#pragma once

#include "tests/sim/model.h"

enum { HOST_DEPTH = 16, MAX_IO_BLOCKS = 40 };
static_assert(HOST_DEPTH * (MAX_IO_BLOCKS + 4) * 4096 < PIPE_BYTES, "data and headers fit a pipe");

struct host_command {
    bool live;
    uint16_t cid;
    uint32_t first_block, block_count, moved_bytes;
    uint32_t write_number; /* 0 for a read */
    bool doomed;           /* it is out of range, and must fail */
    struct floors floors;
    alignas(8) uint8_t data[MAX_IO_BLOCKS * 4096];
};

struct host_queue {
    struct wire *wire;
    struct pdu_reader reader;
};

enum host_phase { HOST_ADMIN_CONNECT, HOST_ENABLE, HOST_EXTENSION, HOST_IO_CONNECT, HOST_READY };

struct host {
    unsigned index;
    enum host_phase phase;
    struct host_queue admin, io;
    struct wire *left_open; /* of the controller before */
    struct pdu_format format;
    bool extension;
    uint16_t cntlid;
    struct host_command *arriving;
    struct host_command commands[HOST_DEPTH];
};

extern struct host_totals {
    uint64_t reads, writes, failures, coalesced, abandoned;
} host_totals;

void host_connect(struct host *host);
void host_receive(struct host *host);
/* A few commands, all chosen by the seed. */
void host_submit(struct host *host);
/* For an idle host: untagged reads. */
void host_read(struct host *host, unsigned count, uint32_t block_count);
bool host_idle(const struct host *host);
/* Gives up on all that is unfinished. With `partly`, one of its connections may stay up a while. */
void host_disconnect(struct host *host, bool partly);
