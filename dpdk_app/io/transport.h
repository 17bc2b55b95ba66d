/*
 * What a transport gives the I/O core. Only `serve` is called for commands, and it does a batch of
 * them; the rest follow a queue's life, and run on the core where the queue is.
 */
#pragma once

#include "dpdk_app/sched/scheduler.h"

struct io_queue;

struct transport_ops {
    /* One lane's turn: takes commands, calls lane_queue_run, and sends what has finished. */
    size_t (*serve)(struct sched_entity *entity, size_t budget_bytes);

    /* It has reached a core. False if it cannot be served there, which closes it. */
    bool (*arrive)(struct io_queue *queue);
    /* It is closing, and must take no more commands. Optional. */
    void (*stop)(struct io_queue *queue);
    /* It leaves this core, to move or to end. No backend has any of its requests. */
    void (*leave)(struct io_queue *queue);
    /* On the control core: it has ended, and is the transport's to free. */
    void (*release)(struct io_queue *queue);

    /* Whether the host has gone, even behind commands not yet taken. From any core. */
    bool (*hung_up)(const struct io_queue *queue);
    /* Whether it holds completions of requests that are free already. Optional. */
    bool (*holds_answers)(const struct io_queue *queue);
    /* The data core that hears it best, or NULL. Optional. */
    struct core *(*nearest_core)(const struct io_queue *queue);
};
