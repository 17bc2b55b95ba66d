/* One stream of I/O at a fixed depth or rate: what it issues, checks and counts. */
#pragma once

#include <stdatomic.h>

#include "initiator/tools/histogram.h"
#include "initiator/tools/tool.h"

struct tally {
    uint64_t bytes, errors;
    uint64_t unsent_ns;  /* between when I/Os were due and when they were submitted */
    uint64_t verified;   /* reads that matched the pattern */
    uint64_t unverified; /* reads of data that no verifying write put there */
    struct histogram latency;
    struct histogram wire_latency; /* from when each was sent until its reply arrived */
};

struct io {
    struct workload *workload;
    uint8_t *buffer;
    uint64_t block, start_ns, unsent_ns;
    bool writing;
};

struct workload {
    const char *name;
    bool random, verify, wire_to_wire;
    bool once; /* stop after one pass over the range, instead of at a time */
    int read_percent, depth;
    double rate; /* I/Os fall due this often each second; with 0, as soon as there is room */
    enum laneway_lane lane;
    uint64_t io_bytes, offset, size;
    int part, part_count; /* it takes this one of so many equal parts of the range */

    struct laneway *session;
    uint64_t block_count, next_block, random_state, run_stamp;
    uint32_t *versions; /* when verifying writes: each block's, with BLOCK_BUSY while in flight */
    uint64_t check_block;
    struct io *ios;
    unsigned in_flight;
    unsigned *spares, spare_count; /* places in `ios` that wait for something to fall due */
    uint64_t first_due_ns, paced_count;
    uint64_t measure_from_ns, measure_until_ns, last_measured_ns;
    struct tally tally;
    _Atomic uint64_t progress_ios;
};

void workload_parse(struct workload *workload, json_t *description);
void workload_prepare(struct workload *workload, struct laneway *session,
                      const struct laneway_info *info);
void workload_start(struct workload *workload, uint64_t now_ns);
/* Issues what has fallen due. True if there was any. */
bool workload_pace(struct workload *workload, uint64_t now_ns);
/* Accounts for a completion, and issues what follows it. */
void workload_complete(const struct laneway_completion *completion, uint64_t arrived_ns,
                       uint64_t now_ns);
void workload_destroy(struct workload *workload);

void tally_merge(struct tally *into, const struct tally *from);
json_t *tally_report(const struct tally *tally, double seconds);
