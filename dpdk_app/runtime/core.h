/*
 * A core is one lcore's private state. The control core accepts connections, runs admin queues
 * and RPC, and owns all configuration. Data cores run I/O queues. They talk by messages.
 */
#pragma once

#include <stdatomic.h>

#include "common/failure.h"
#include "common/list.h"
#include "dpdk_app/runtime/limits.h"

struct core;

/* Embedded in whatever it is about, so posting allocates nothing. */
struct message {
    void (*deliver)(struct message *message, struct core *core);
};

struct watcher {
    void (*ready)(struct watcher *watcher, uint32_t epoll_events);
};

/* How long a core may sleep, in milliseconds. */
enum rest { REST_NOT = 0, REST_BRIEFLY = 1, REST_A_WHILE = 20, REST_FREELY = INT32_MAX };

/* Work that no descriptor announces. `poll` is bounded, and true if it did any. */
struct poller {
    struct list link;
    bool (*poll)(struct poller *poller, struct core *core);
    bool expecting; /* the core may then sleep only briefly */
    /* Optional. It is asked once other cores would wake this one. */
    enum rest (*rest)(struct poller *poller, const struct core *core);
    void (*rise)(struct poller *poller); /* optional: follows each sleep */
};

struct core {
    unsigned index;
    int cpu; /* -1 for the control core, which is not pinned */
    uint64_t now_ns, last_step_ns;
    uint64_t spin_ns; /* how long it polls without work before it sleeps */
    bool shares_cpu;  /* with threads that its disk I/O needs */
    /* The longest that it has gone without looking for work, in each of the last two periods. */
    struct {
        _Atomic uint64_t period, ns;
    } longest_turns[2];
    struct list pollers;
    struct poller *server; /* runs last in each step, and may unlink other pollers */
    /* Optional: looks for work by a quicker way than epoll. False if it has none just now. */
    bool (*probe)(struct core *core);

    int epoll_fd, wake_fd;
    struct watcher wake_watcher;
    struct rte_ring *inbox;
    atomic_bool asleep, stopping;
};

/* Fixed after start-up. */
extern struct core *cores[MAX_CORES];
extern unsigned core_count;
#define CONTROL_CORE (cores[0])

/* Adds the next core; the first is the control core. */
bool core_add(int cpu, struct failure *why);
/* Once no core runs: the first, before any poller is freed; the second, last of all. */
void cores_drop_pollers(void);
void cores_destroy(void);

/* One bounded round of work. Makes no use of a real clock or socket. True if it did any. */
bool core_step(struct core *core, uint64_t now_ns);

/* Polls while there is work and sleeps when there is none, until core_stop. */
void core_run(struct core *core);

/* From any core. It covers the last one to two minutes. */
uint64_t core_longest_turn_ns(const struct core *core);

bool core_watch(struct core *core, int fd, uint32_t epoll_events, struct watcher *watcher);
void core_unwatch(struct core *core, int fd);

/* These three may be called from any core. */
void core_wake(struct core *core);
void core_post(struct core *core, struct message *message);
void core_stop(struct core *core);

/* Not from a data core: runs `function` on one, between its turns, and waits for it. */
void core_call(struct core *core, void (*function)(struct core *, void *), void *argument);
/* Returns once every data core has begun a new step, and so has seen what was written before. */
void cores_synchronize(void);
/* Control core: runs `function` here, while every data core waits between two steps. */
void cores_pause_for(void (*function)(void *), void *argument);

/* Does nothing if the core has it already, so any poller may call this. */
static inline void core_add_poller(struct core *core, struct poller *poller)
{
    if (!list_linked(&poller->link))
        list_append(&core->pollers, &poller->link);
}
