/*
 * A core is one lcore's private state. The control core accepts connections, runs admin queues
 * and RPC, and owns all configuration. Data cores run I/O queues. They talk by messages.
 */
#pragma once

#include <stdatomic.h>

#include "common/failure.h"
#include "common/freight.h"
#include "dpdk_app/io/dispatch.h"

struct core;

/* Embedded in whatever it is about, so posting allocates nothing. */
struct message {
    void (*deliver)(struct message *message, struct core *core);
};

struct watcher {
    void (*ready)(struct watcher *watcher, uint32_t epoll_events);
};

enum rest { REST_FREELY, REST_BRIEFLY, REST_NOT };

/* Work that no descriptor announces. `poll` is bounded, and true if it did any. */
struct poller {
    struct list link;
    bool (*poll)(struct poller *poller, struct core *core);
    bool expecting; /* the core may then sleep only briefly */
    /* Optional. It is asked once other cores would wake this one. */
    enum rest (*rest)(struct poller *poller, const struct core *core);
};

struct core {
    unsigned index;
    int cpu; /* -1 for the control core, which is not pinned */
    uint64_t now_ns;
    uint64_t spin_ns; /* how long it polls without work before it sleeps */
    struct scheduler scheduler;
    struct dispatcher dispatcher;
    struct p4_pipeline *pipeline;
    struct p4_pipeline *port_pipeline; /* once there is a port */
    struct list pollers;

    struct list connections, local_clients;
    struct list leaving;       /* connections on their way to another core */
    struct list holding;       /* connections whose windows hold completions */
    struct list paced;         /* connections whose output waits for a time */
    uint64_t starved_until_ns; /* one of those has waited long for the link */
    struct connection *last_heard;
    unsigned heard_streak; /* of turns in which it alone had sent anything */
    uint64_t next_window_check_ns, next_expiry_ns;
    struct freight freight;
    uint8_t *scratch; /* what the current turn received: SLICE_MAX_BYTES */

    int epoll_fd, wake_fd;
    struct watcher wake_watcher;
    struct rte_ring *inbox;
    atomic_bool asleep, sweep_due, stopping;

    unsigned queue_counts[LANE_COUNT];       /* the control core's tally, by tenant lane */
    unsigned first_queue_counts[LANE_COUNT]; /* of those, the ones that hosts opened first */
    uint64_t placed_queues;                  /* ever; also the control core's to count */
};

/* Fixed after start-up. */
extern struct core *cores[MAX_CORES];
extern unsigned core_count;
#define CONTROL_CORE (cores[0])
#define PORT_CORE (cores[1]) /* the data core that also polls ports that forward */

/* Adds the next core; the first is the control core. */
bool core_add(int cpu, struct failure *why);
void cores_destroy(void);

/* One bounded round of work. Makes no use of a real clock or socket. True if it did any. */
bool core_step(struct core *core, uint64_t now_ns);

/* Polls while there is work and sleeps when there is none, until core_stop. */
void core_run(struct core *core);

bool core_watch(struct core *core, int fd, uint32_t epoll_events, struct watcher *watcher);
void core_unwatch(struct core *core, int fd);

/* These four may be called from any core. */
void core_wake(struct core *core);
void core_post(struct core *core, struct message *message);
void core_request_sweep(struct core *core); /* to close its cancelled connections */
void core_stop(struct core *core);

/* Control core only: runs `function` on another core, between its turns, and waits for it. */
void core_call(struct core *core, void (*function)(struct core *, void *), void *argument);
/* Control core: runs `function` here, while every data core waits between two steps. */
void cores_pause_for(void (*function)(void *), void *argument);
