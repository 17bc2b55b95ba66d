/* A simulated host: one controller with one I/O queue, which it resets or abandons now and then. */
#pragma once

#include "tests/sim/ledger.h"
#include "tests/sim/model.h"

enum { HOST_DEPTH = 16, MAX_IO_BLOCKS = 40 };
static_assert(HOST_DEPTH * (MAX_IO_BLOCKS + 4) * 4096 < PIPE_BYTES, "data and headers fit a pipe");

struct host_command {
    bool live;
    uint8_t opcode;
    bool fua;
    uint16_t cid;
    struct ledger_entry *entry;
    uint32_t first_block, block_count, moved_bytes;
    uint32_t write_number; /* 0 unless it changes blocks */
    bool doomed;           /* it is out of range, and must fail */
    struct floors floors;
    alignas(8) uint8_t data[MAX_IO_BLOCKS * 4096];
};

struct host_queue {
    struct wire *wire;
    struct pdu_reader reader;
};

enum host_phase {
    HOST_ADMIN_CONNECT,
    HOST_ENABLE,
    HOST_EXTENSION,
    HOST_IO_CONNECT,
    HOST_READY,
    HOST_DISABLE,
    HOST_AWAIT_RESET, /* then HOST_ENABLE again */
};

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
    uint64_t reads, writes, zeroings, flushes, refusals, backend_errors;
    uint64_t coalesced, abandoned, connection_resets, controller_resets, sent_elsewhere;
} host_totals;

void host_connect(struct host *host);
void host_receive(struct host *host);
/* A few commands, all chosen by the seed. */
void host_submit(struct host *host);
/* For an idle host: untagged reads. */
void host_read(struct host *host, unsigned count, uint32_t block_count);
bool host_idle(const struct host *host);
/* Clears CC.EN, whatever is unfinished, and starts again on the same admin queue. */
void host_reset_controller(struct host *host);
/* Gives up on all that is unfinished. With `partly`, one of its connections may stay up a while. */
void host_disconnect(struct host *host, bool partly);

static inline bool host_is_resetting(const struct host *host)
{
    return host->phase > HOST_READY;
}

/* Between host.c and host_commands.c. */
void host_send_command(const struct host *host, const struct host_queue *queue,
                       struct nvme_command command, const void *data, uint32_t data_bytes);
void host_finish_command(const struct host *host, struct host_command *command, uint16_t status);
/* With `settled`, the target has said that none of them still runs. */
void host_abandon_commands(struct host *host, bool settled);
