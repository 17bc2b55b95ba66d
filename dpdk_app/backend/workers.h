/*
 * Threads for work that would hold up a polling core. Each device has its own, so one that stalls
 * keeps nobody from another. Each worker has a lock-free subqueue, and takes from others' when
 * idle.
 */
#pragma once

#include "dpdk_app/backend/backend_core.h"

enum { MAX_WORKERS = 32, WORKER_EPOCH_MS = 20 };

/* May block. Returns 0 or a negative errno. */
typedef int worker_job_fn(struct backend_io *io);

/* Control core. NULL if not even one thread starts. */
struct workers *workers_create(worker_job_fn *run);
void workers_destroy(struct workers *workers);
unsigned workers_count(const struct workers *workers);
/* For every device: this many, or with 0 as many as the load needs. */
void workers_fix_count(unsigned count);
/* Part of the control core's step. */
void workers_adapt(uint64_t now_ns);
/* While this is true, that must be called every epoch. */
bool workers_are_busy(void);

void workers_submit(struct workers *workers, struct backend_io *io, struct backend_core *from);

/* The fewest servers with which few jobs wait, for a load of arrival rate times service time. */
unsigned erlang_servers(double load);
