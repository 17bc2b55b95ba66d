/*
 * The real controller, scheduler and pipeline on a simulated clock, network and disk. One thread
 * runs everything, in an order that a seed decides: cores stall, and interrupt each other in the
 * middle of copies.
 */
#pragma once

#include <stdnoreturn.h>

#include "dpdk_app/net/connection.h"

#define SIM_NQN "nqn.2026-12.io.laneway:sim"
/* A pipe holds all that a host can owe at once, because the simulated host cannot wait to send. */
enum { PIPE_BYTES = 3 * MIB, SIM_BLOCKS = 96 };

struct pipe {
    size_t start, end; /* of the bytes in it */
    size_t arrived;    /* the reader sees those before this */
    uint8_t bytes[PIPE_BYTES];
};

/* A TCP connection. */
struct wire {
    struct stream stream;
    struct list link;
    struct core *core; /* while attached */
    bool host_closed, target_closed, target_gone;
    bool news, was_full;
    size_t window_bytes; /* how much the target may have sent and unread */
    struct pipe to_target, to_host;
};

extern struct world {
    uint64_t seed, now_ns;
    struct volume *volume;
    uint8_t *disk;
    uint32_t block_bytes;
    bool blind; /* a control: hang-ups cannot be probed for */
    bool disk_frozen, capped;
    bool outside_engine; /* set before world_create */
    uint64_t fenced_probes, preemptions;
    uint64_t engine_totals[OUTSIDE_COUNTER_COUNT];
} world;

extern const struct port sim_port;

uint32_t random_below(uint32_t limit);
PRINTF_LIKE(1) noreturn void violation(const char *format, ...);

/* The seed chooses what is left zero. */
struct world_shape {
    unsigned data_cores;
    uint32_t block_bytes;
    volume_open_fn *backend;
};

/* Hosts are named "nqn.sim:N"; each is a tenant, and the first is in the latency lane. */
void world_create(uint64_t seed, unsigned host_count, struct world_shape shape);
/* Runs until every connection is gone. */
void world_settle(void);
void world_destroy(void);
void world_step(void);
/* In the middle of a copy: perhaps lets another core run. */
void world_preempt(void);

struct wire *wire_open(void);
/* The host lets go. What it had sent may still arrive, in part. */
void wire_close(struct wire *wire);
ssize_t wire_host_send(void *wire, const struct iovec *pieces, unsigned count);
struct pdu_input wire_host_receive(struct wire *wire);
void wires_deliver(void);
void wires_notify(struct core *core);
void wires_destroy(void);

volume_open_fn sim_memory_open, sim_device_open;
unsigned disk_in_flight(void);
void disk_advance(void);
void disk_complete(struct core *core);

/* A PDU engine behind a cable that loses, repeats and delays frames. It also restarts. */
void device_create(void);
void device_step(void);
void device_destroy(void);
