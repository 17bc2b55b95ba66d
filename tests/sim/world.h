/*
 * The real controller, scheduler and pipeline on a simulated clock, network and disk. One thread
 * runs everything, in an order that a seed decides: cores stall, and interrupt each other in the
 * middle of copies.
 */
#pragma once

#include <stdnoreturn.h>

#include "dpdk_app/transport/tcp/connection.h"
#include "tests/sim/sabotage.h"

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
    bool host_closed, was_reset, target_closed, target_gone;
    bool news, was_full;
    size_t window_bytes; /* how much the target may have sent and unread */
    struct pipe to_target, to_host;
};

extern struct world {
    uint64_t seed, now_ns;
    struct subsystem *subsystem;
    struct volume *volume;
    uint8_t *disk;
    uint32_t block_bytes;
    bool disk_frozen, outside_engine;
    bool aborts;              /* at a violation, as libFuzzer needs to save the input */
    uint32_t disk_error_odds; /* one backend I/O in this many fails; 0 for none */
    uint64_t trace;           /* a digest of when the target sent how much */
    uint64_t away_until_ns;   /* another target had the volume until then, or still has */
    uint64_t fenced_probes, preemptions, short_reads, partial_writes;
    uint64_t engine_totals[OUTSIDE_COUNTER_COUNT];
} world;

extern struct listener sim_listener;

uint32_t random_below(uint32_t limit);
PRINTF_LIKE(1) noreturn void violation(const char *format, ...);

/* The seed chooses what is left zero. */
struct world_shape {
    unsigned data_cores;
    uint32_t block_bytes;
    const struct driver *driver;
    enum { ENGINE_BY_SEED, ENGINE_INSIDE, ENGINE_OUTSIDE } engine;
};

/* Hosts are named "nqn.sim:N"; each is a tenant, and the first is in the latency lane. */
void world_create(uint64_t seed, unsigned host_count, struct world_shape shape);
/* Admits a host, as a new tenant of the same name. */
struct tenant *world_add_host(const char *nqn, enum lane lane);
/* For a driver that opens at once. */
struct volume *world_add_volume(const struct driver *driver,
                                const struct volume_settings *settings);
/* Runs until every connection is gone. */
void world_settle(void);
void world_destroy(void);
void world_step(void);
/* A step in which every core runs, and none stalls. False if there was nothing to do. */
bool world_step_calmly(void);
/* In the middle of a copy: perhaps lets another core run. */
void world_preempt(void);

struct wire *wire_open(void);
/* The host lets go. What it had sent may still arrive, in part. */
void wire_close(struct wire *wire);
/* The same, abortively: what the target has not read is lost. */
void wire_reset(struct wire *wire);
ssize_t wire_host_send(void *wire, const struct iovec *pieces, unsigned count);
struct pdu_input wire_host_receive(struct wire *wire);
/* False if no byte was on its way. */
bool wires_deliver(void);
void wires_notify(struct core *core);
void wires_destroy(void);

/* Optional, for checks. */
extern struct disk_observer {
    void (*moving)(const struct backend_io *io);
    /* `done_bytes` are whole blocks. */
    void (*finished)(const struct backend_io *io, int error);
} disk_observer;

extern const struct driver sim_memory_driver, sim_device_driver;
unsigned disk_in_flight(void);
void disk_advance(void);
/* Its I/O ends early, as that of an owner that has lost its lease does. */
void disk_lose_tenure(void);
void disk_complete(struct core *core);

/* A PDU engine behind a link that loses, repeats and delays frames. It also restarts. */
void device_create(void);
void device_step(void);
void device_destroy(void);
