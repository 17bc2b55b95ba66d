/* Carries requests through buffers, range locks and the backend, a slice at a time. */
#pragma once

#include "dpdk_app/backend/backend_core.h"
#include "dpdk_app/io/request.h"
#include "dpdk_app/sched/scheduler.h"
#include "dpdk_app/io/tenant.h"

enum { MAX_BORROWED_RANGES = 256 };

/* A core's part. */
struct dispatcher {
    unsigned core_index;
    uint64_t now_ns, last_step_ns;
    struct backend_core backends;
    struct list range_waiters;
    struct list throttled; /* lane queues */
    uint64_t next_tick_ns;
    unsigned borrowed_count;
    struct range_claim borrowed[MAX_BORROWED_RANGES];
};

/* A queue's requests in one lane. Its transport serves the flow and empties the last two lists. */
struct lane_queue {
    struct flow flow;
    enum lane lane;
    struct dispatcher *dispatcher;
    struct buffer_pool *pool;
    struct list pool_link;
    struct tenant *tenant;  /* NULL on an admin queue */
    unsigned in_flight;     /* waiting for a range, or in a backend */
    bool copy_in_flight;    /* one of those is for a memory volume */
    size_t solicited_bytes; /* of buffers that wait for a host's data */
    struct device *awaited_device;
    struct list device_link, throttle_link;
    uint64_t throttled_until_ns;
    struct list throttled;
    struct list needing_buffers;
    struct list runnable;
    struct list replies; /* R2Ts and completions */
    struct list sending; /* reads that have data to send */
};

void dispatcher_init(struct dispatcher *dispatcher, struct core *core);
void dispatcher_destroy(struct dispatcher *dispatcher);
bool dispatcher_poll(struct dispatcher *dispatcher);
void dispatcher_flush(struct dispatcher *dispatcher);
/* Brackets a sleep. True if it has work that no event will announce. */
bool dispatcher_doze(struct dispatcher *dispatcher, bool dozing);

void lane_queue_init(struct lane_queue *queue, enum lane lane);
/* Puts it on a core. Without a tenant, the caller gives it a pool. */
void lane_queue_settle(struct lane_queue *queue, struct dispatcher *dispatcher,
                       struct scheduler *scheduler, struct tenant *tenant);
/* Runs requests for about `budget_bytes`, and returns the cost. */
size_t lane_queue_run(struct lane_queue *queue, size_t budget_bytes);
bool lane_queue_can_run(const struct lane_queue *queue);
bool lane_queue_can_grant(const struct lane_queue *queue);
/* For a queue that is closing: stops waiting for turns and buffers. Returns `in_flight`. */
unsigned lane_queue_withdraw(struct lane_queue *queue);

/* Takes a parsed request. If it brings data, `data` is set when that came with the command. */
void request_admit(struct request *request);
/* The data that was asked for has all come. */
void request_data_arrived(struct request *request);
void request_complete(struct request *request, uint16_t status);
void request_release_buffer(struct request *request);
/* Call as its completion is sent. */
void request_count(const struct request *request);

/* After a change to the tenant's caps. */
void dispatcher_reserve_again(struct dispatcher *dispatcher, const struct tenant *tenant);
/* Within sched/. A request goes from the first to the last, once its tenant's caps allow. */
void throttle_admit(struct request *request);
bool throttle_poll(struct dispatcher *dispatcher);
void request_proceed(struct request *request);

/*
 * A sending request's next `bytes`, unchanging until dispatcher_return_borrowed as long as this
 * core runs no request meanwhile. NULL if another core is writing there: try again next turn.
 */
const uint8_t *request_borrow_data(struct request *request, uint32_t bytes);
void dispatcher_return_borrowed(struct dispatcher *dispatcher);
