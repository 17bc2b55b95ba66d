/*
 * Threads for work that would hold up a polling core. Each device has its own, so one that stalls
 * keeps nobody from another. Each worker has a lock-free subqueue, and takes from others' when
 * idle.
 */
#pragma once

#include "dpdk_app/backend/backend_core.h"

enum { MAX_WORKERS = 32 };

/* May block. Returns 0 or a negative errno. */
typedef int worker_job_fn(struct backend_io *io);

/* Control core. `resume` gets each result, on the I/O's origin. NULL if no thread starts. */
struct workers *workers_create(worker_job_fn *run, void (*resume)(struct backend_io *, int));
void workers_destroy(struct workers *workers);
unsigned workers_count(const struct workers *workers);
/* For every device: this many, or with 0 as many as the load needs. */
void workers_fix_count(unsigned count);
void workers_submit(struct workers *workers, struct backend_io *io);

/* The fewest servers with which few jobs wait, for a load of arrival rate times service time. */
unsigned erlang_servers(double load);
