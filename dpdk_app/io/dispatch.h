/* Carries requests through buffers, range locks and the backend, a slice at a time. */
#pragma once

#include "dpdk_app/backend/backend_core.h"
#include "dpdk_app/io/request.h"
#include "dpdk_app/io/tenant.h"
#include "dpdk_app/sched/scheduler.h"

enum { MAX_BORROWED_RANGES = 256 };

/* A core's part. */
struct dispatcher {
    struct core *core;
    struct poller gatherer, server;
    struct list queues;
    struct list leaving; /* queues on their way to another core */
    atomic_bool sweep_due;
    struct backend_core backends;
    struct list awaited_devices, range_waiters;
    struct list held;         /* requests */
    unsigned hold_generation; /* when those were last looked at */
    struct buffer_arena arena;
    struct list throttled; /* lane queues */
    uint64_t next_tick_ns;
    uint64_t fault_count; /* the thread's, when a region was last charged */
    unsigned borrowed_count;
    struct range_claim borrowed[MAX_BORROWED_RANGES];
    struct scheduler scheduler;
};

/* By core index. */
extern struct dispatcher *dispatchers[MAX_CORES];

/* A queue's requests in one lane. Its transport serves the entity and empties the last two lists.
 */
struct lane_queue {
    struct sched_entity entity;
    enum lane lane;
    struct io_queue *owner;
    struct dispatcher *dispatcher;
    struct tenant *tenant;  /* NULL on an admin queue */
    unsigned in_flight;     /* waiting for a device or a range, or in a backend */
    bool copy_in_flight;    /* one of those is for a memory volume */
    bool waiters_differ;    /* so a refusal of the first says nothing of the others */
    bool buffers_due;       /* one of `needing_buffers` may get one now */
    size_t solicited_bytes; /* of buffers that wait for a host's data */
    struct device_user device_user;
    struct list throttle_link;

    struct list throttled; /* for each budget, the first request that waits for it */
    struct list needing_buffers;
    struct list runnable;
    struct list replies; /* R2Ts and completions */
    struct list sending; /* reads that have data to send */
    struct buffer_account accounts[BUFFER_ACCOUNTS];
};

/* Gives every core its dispatcher. */
bool dispatchers_create(struct failure *why);
void dispatchers_destroy(void);

/* Runs requests for about `budget_bytes`, and returns the cost. */
size_t lane_queue_run(struct lane_queue *queue, size_t budget_bytes);
bool lane_queue_can_run(const struct lane_queue *queue);

/* Takes a parsed request. If it brings data, `data` is set when that came with the command. */
void request_admit(struct request *request);
/* The data that was asked for has all come. */
void request_data_arrived(struct request *request);
void request_complete(struct request *request, uint16_t status);
/* For an `execute` that hands the request to another core. Its queue and its volume then stay. */
void request_begin_errand(struct request *request);
/* From that core. */
void request_end_errand(struct request *request, uint16_t status);

/*
 * A sending request's next bytes, up to `most_bytes`. They do not change until
 * dispatcher_return_borrowed, as long as this core runs no request meanwhile. There are none if
 * another core is writing there: try again next turn.
 */
struct iovec request_borrow_data(struct request *request, uint32_t most_bytes);
void dispatcher_return_borrowed(struct dispatcher *dispatcher);

/* After a change to its caps. */
void dispatcher_reserve_again(struct dispatcher *dispatcher, const struct budget *budget);

/* ---- Within io/ ---- */

/* A request goes from the first to the last, once all caps allow. */
void throttle_admit(struct request *request);
/* For one that has lost its volume: it no longer waits for that volume's caps. */
void throttle_forget_volume(struct request *request);
bool throttle_poll(struct dispatcher *dispatcher);
void request_proceed(struct request *request);

/* Puts it first among those that can run. */
void request_run_next(struct request *request);
/* Ends backend I/O, with the status that it has. */
void request_finish(struct request *request);
bool request_next_extent(struct request *request);

static inline void request_release_buffer(struct request *request)
{
    if (request->lease.pool)
        buffers_give_back(request->lane_queue, &request->lease, &request->data);
}

/* After anything that may let a request have a buffer. */
void lane_queue_offer_buffers(struct lane_queue *queue);
/* For a queue that is leaving: stops waiting for turns and buffers. Returns `in_flight`. */
unsigned lane_queue_withdraw(struct lane_queue *queue);
