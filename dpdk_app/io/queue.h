/*
 * A queue of commands, whatever transport brings them. It begins on the control core, may move once
 * to the data core that is its home, and goes back to the control core to be freed.
 */
#pragma once

#include <string.h>

#include "dpdk_app/io/dispatch.h"
#include "dpdk_app/io/transport.h"

/* The transport provides the memory, which is touched only as far as it is used. */
struct request_pool {
    struct request *requests;
    uint8_t *slots;
    uint32_t slot_bytes;
    unsigned limit_count, made_count, taken_count;
    struct list free;
};

struct io_queue {
    const struct transport_ops *ops;
    struct core *core;                /* where it is */
    struct core *home;                /* where it belongs */
    struct tenant *tenant;            /* from when it has a data core until it has ended */
    const struct io_queue *admin;     /* of its controller, if that has one */
    const struct region_view *region; /* where its commands' data lies, or NULL */
    const uint8_t *host_id;           /* for a volume's gate; NULL on an admin queue */
    struct buffer_pool *own_buffers;  /* see buffers.h. NULL if all data lies in its region */

    atomic_bool cancelled;     /* no write of this queue may start any more */
    bool closing;              /* its core has noticed that */
    bool draining;             /* the target is stopping, so its core takes no more commands */
    atomic_bool drained;       /* and has answered those that it took */
    atomic_bool follows_paths; /* of an admin queue: its host knows of ANA */
    uint64_t alive_epoch;      /* for these two, see fence.c */
    _Atomic uint64_t doubted_epoch;
    struct command_times times;
    /* By ring: its last command was the first of two that are fused. See fusion.h. */
    bool awaits_second[LANE_COUNT];
    struct request *firsts[LANE_COUNT]; /* NULL once that has failed */

    struct list core_link;
    struct message message;
    struct request_pool pool;
    struct lane_queue lanes[LANE_COUNT];
};

/* For a zeroed queue, which is then the control core's but is not yet served. */
void io_queue_init(struct io_queue *queue, const struct transport_ops *ops,
                   struct request_pool pool);
/* Serves it at its home. If it was being served elsewhere, it leaves there first. */
void io_queue_go_home(struct io_queue *queue);
/* On its core. */
void io_queue_close(struct io_queue *queue);
/* From any core: stops its writes at once, and has its core close it. */
void io_queue_cancel(struct io_queue *queue);

/* NULL if as many are out as it holds. The most recently freed comes first, and is in cache. */
static inline struct request *request_take(struct io_queue *queue)
{
    struct request_pool *pool = &queue->pool;
    struct request *request = LIST_FRONT(&pool->free, struct request, link);
    if (request)
        list_remove(&request->link);
    else if (pool->made_count < pool->limit_count)
        request = &pool->requests[pool->made_count++];
    else
        return NULL;
    pool->taken_count++;
    memset(request, 0, offsetof(struct request, io.done));
    request->queue = queue;
    request->slot = pool->slots + (request - pool->requests) * pool->slot_bytes;
    request_set_state(request, REQUEST_ARRIVING);
    return request;
}

/* The transport calls this when it no longer needs the request's data. */
static inline void request_free(struct request *request)
{
    struct request_pool *pool = &request->queue->pool;
    request_release_buffer(request);
    request_set_state(request, REQUEST_FREE);
    pool->taken_count--;
    list_prepend(&pool->free, &request->link);
}

/* ---- Every queue of a core, on that core ---- */

/* Again and again: they take no more commands, and say once they owe nothing. */
void io_queues_drain(struct dispatcher *dispatcher);
/* Fails the requests that wait to use a volume, with `status`. False while any is using it. */
bool io_queues_evict(struct dispatcher *dispatcher, const struct volume *volume, uint16_t status);
/*
 * With `begins`, aborts the commands that those hosts have sent to a volume. False while any that
 * has been aborted is still using it.
 */
bool io_queues_preempt(struct dispatcher *dispatcher, const struct volume *volume,
                       const struct admitted_hosts *hosts, bool begins);
/* Within io/: parts of a step. */
void io_queues_sweep(struct dispatcher *dispatcher);
void io_queues_depart(struct dispatcher *dispatcher);
