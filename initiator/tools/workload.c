#include "initiator/tools/workload.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "initiator/tools/pattern.h"

#define BLOCK_BUSY (UINT32_C(1) << 31)
enum { MAX_ERROR_LINES = 3 };

void workload_parse(struct workload *workload, json_t *description)
{
    const char *lane = NULL;
    int random, verify, once, wire_to_wire = false;
    json_int_t io_bytes, offset, size;
    unpack(description, "{ss sb si sI si sI sI si si sb sb s?s s?F s?b}", "name", &workload->name,
           "random", &random, "read_percent", &workload->read_percent, "io_bytes", &io_bytes,
           "depth", &workload->depth, "offset", &offset, "size", &size, "part", &workload->part,
           "part_count", &workload->part_count, "verify", &verify, "once", &once, "lane", &lane,
           "rate", &workload->rate, "wire_to_wire", &wire_to_wire);
    workload->wire_to_wire = wire_to_wire;
    if (io_bytes < 1 || offset < 0 || size < 0 || workload->depth < 1 || workload->part_count < 1)
        die("a size or a count is out of range");
    workload->random = random;
    workload->verify = verify;
    workload->once = once;
    workload->lane = lane_named(lane);
    workload->io_bytes = (uint64_t)io_bytes;
    workload->offset = (uint64_t)offset;
    workload->size = (uint64_t)size;
}

static void settle_range(struct workload *workload, const struct laneway_info *info)
{
    if (workload->io_bytes % info->block_bytes || workload->offset % info->block_bytes)
        die("--bs and --offset must be multiples of the volume's %u-byte block", info->block_bytes);
    if (workload->offset > info->volume_bytes ||
        workload->size > info->volume_bytes - workload->offset)
        die("--offset and --size reach past the volume's %" PRIu64 " bytes", info->volume_bytes);
    uint64_t size = workload->size ? workload->size : info->volume_bytes - workload->offset;
    uint64_t blocks = size / workload->io_bytes;
    uint64_t first = blocks * workload->part / workload->part_count;
    workload->block_count = blocks * (workload->part + 1) / workload->part_count - first;
    workload->offset += first * workload->io_bytes;
    if (!workload->block_count)
        die("the range is smaller than --bs for each job");
}

void workload_prepare(struct workload *workload, struct laneway *session,
                      const struct laneway_info *info)
{
    settle_range(workload, info);
    workload->session = session;
    workload->random_state = scramble(monotonic_ns());
    workload->run_stamp = workload->random_state << 32;
    if (workload->verify && workload->read_percent < 100) {
        workload->versions = allocate(workload->block_count, sizeof(*workload->versions));
        workload->depth = (int)MIN((uint64_t)workload->depth, workload->block_count);
    }
    workload->ios = allocate(workload->depth, sizeof(*workload->ios));
    workload->spares = allocate(workload->depth, sizeof(*workload->spares));
    uint8_t *buffers = laneway_alloc(session, workload->depth * workload->io_bytes);
    if (!buffers)
        die("%s", laneway_last_error());
    /* Not the pattern, or a later check would take it for a misplaced write. */
    for (size_t i = 0; i < workload->depth * workload->io_bytes / sizeof(uint64_t); i++)
        ((uint64_t *)buffers)[i] = scramble(workload->random_state + i);
    for (int i = 0; i < workload->depth; i++)
        workload->ios[i] = (struct io){workload, buffers + i * workload->io_bytes};
}

void workload_destroy(struct workload *workload)
{
    laneway_free(workload->session, workload->ios[0].buffer);
    free(workload->ios);
    free(workload->spares);
    free(workload->versions);
}

static uint64_t random_below(struct workload *workload, uint64_t limit)
{
    workload->random_state += UINT64_C(0x9e3779b97f4a7c15);
    return (uint64_t)((unsigned __int128)scramble(workload->random_state) * limit >> 64);
}

static uint64_t offset_of(const struct io *io)
{
    return io->workload->offset + io->block * io->workload->io_bytes;
}

static uint64_t stamp_of(const struct io *io)
{
    const struct workload *workload = io->workload;
    uint32_t version = workload->versions ? workload->versions[io->block] & ~BLOCK_BUSY : 0;
    return version ? workload->run_stamp | version : 0;
}

static void choose_io(struct workload *workload, struct io *io)
{
    io->writing = random_below(workload, 100) >= (uint64_t)workload->read_percent;
    io->block = workload->random ? random_below(workload, workload->block_count)
                                 : workload->next_block++ % workload->block_count;
    if (!workload->versions)
        return;
    /* Overlapping commands may run in either order, so then no answer would be wrong. */
    while (workload->versions[io->block] & BLOCK_BUSY)
        io->block = (io->block + 1) % workload->block_count;
    uint32_t *version = &workload->versions[io->block];
    *version = (io->writing ? *version % (BLOCK_BUSY - 1) + 1 : *version) | BLOCK_BUSY;
    if (io->writing)
        pattern_fill(io->buffer, workload->io_bytes, offset_of(io), stamp_of(io));
}

static void issue(struct io *io, uint64_t start_ns)
{
    struct workload *workload = io->workload;
    struct laneway_request *request = laneway_get_request(workload->session);
    if (io->writing)
        laneway_prep_write(request, io->buffer, workload->io_bytes, offset_of(io));
    else
        laneway_prep_read(request, io->buffer, workload->io_bytes, offset_of(io));
    laneway_set_lane(request, workload->lane);
    laneway_set_user_data(request, (uintptr_t)io);
    io->start_ns = start_ns;
    workload->in_flight++;
}

/* After the run, and outside its figures, every block that it wrote is read back. */
static void issue_final_check(struct workload *workload, struct io *io)
{
    while (workload->check_block < workload->block_count &&
           !workload->versions[workload->check_block])
        workload->check_block++;
    if (workload->check_block == workload->block_count)
        return;
    io->block = workload->check_block++;
    io->writing = false;
    issue(io, 0);
}

static void issue_next(struct workload *workload, struct io *io, uint64_t now_ns)
{
    bool over = workload->once ? workload->next_block >= workload->block_count
                               : now_ns >= workload->measure_until_ns;
    if (!over && workload->rate > 0) {
        workload->spares[workload->spare_count++] = io - workload->ios;
    } else if (!over) {
        choose_io(workload, io);
        issue(io, now_ns);
    } else if (workload->versions && !io->start_ns) {
        issue_final_check(workload, io);
    } else if (workload->versions && !workload->in_flight) {
        for (int i = 0; i < workload->depth; i++)
            issue_final_check(workload, &workload->ios[i]);
    }
}

bool workload_pace(struct workload *workload, uint64_t now_ns)
{
    unsigned before = workload->in_flight;
    if (workload->spare_count && now_ns >= workload->measure_until_ns) {
        workload->spare_count = 0;
        issue_next(workload, workload->ios, now_ns);
    }
    while (workload->spare_count) {
        uint64_t due_ns = workload->first_due_ns +
                          (uint64_t)((double)workload->paced_count * 1e9 / workload->rate);
        if (due_ns > now_ns)
            break;
        struct io *io = &workload->ios[workload->spares[--workload->spare_count]];
        workload->paced_count++;
        io->unsent_ns = now_ns - due_ns;
        choose_io(workload, io);
        issue(io, due_ns);
    }
    return workload->in_flight > before;
}

void workload_start(struct workload *workload, uint64_t now_ns)
{
    workload->first_due_ns = now_ns;
    for (int i = 0; i < workload->depth; i++) {
        workload->ios[i].start_ns = now_ns;
        issue_next(workload, &workload->ios[i], now_ns);
    }
}

static void count_error(struct io *io, const char *what)
{
    if (io->workload->tally.errors++ < MAX_ERROR_LINES)
        (void)fprintf(stderr, "laneway: %s at offset %" PRIu64 ": %s\n",
                      io->writing ? "write" : "read", offset_of(io), what);
}

static void check_read(struct workload *workload, struct io *io)
{
    enum pattern_verdict verdict =
        pattern_check(io->buffer, workload->io_bytes, offset_of(io), stamp_of(io));
    /* A run that writes may begin on any data. One that only reads is there to check it. */
    if (verdict == PATTERN_GOOD)
        workload->tally.verified++;
    else if (verdict == PATTERN_BLANK || (verdict == PATTERN_FOREIGN && workload->versions))
        workload->tally.unverified++;
    else if (verdict == PATTERN_FOREIGN)
        count_error(io, "the data is not what a write with --verify leaves");
    else
        count_error(io, "the data differs from what was written");
}

void workload_complete(const struct laneway_completion *completion, uint64_t arrived_ns,
                       uint64_t now_ns)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): user data is where pointers are kept */
    struct io *io = (struct io *)(uintptr_t)completion->user_data;
    struct workload *workload = io->workload;
    workload->in_flight--;
    if (workload->versions)
        workload->versions[io->block] &= completion->result < 0 ? 0 : ~BLOCK_BUSY;
    if (completion->result < 0) {
        count_error(io, laneway_last_error());
        if (!completion->nvme_status)
            return; /* the session has ended */
    } else {
        if (workload->verify && !io->writing)
            check_read(workload, io);
        if (io->start_ns && now_ns >= workload->measure_from_ns &&
            now_ns <= workload->measure_until_ns) {
            histogram_add(&workload->tally.latency, now_ns - io->start_ns);
            if (workload->wire_to_wire)
                histogram_add(&workload->tally.wire_latency,
                              arrived_ns - MIN(arrived_ns, io->start_ns + io->unsent_ns));
            workload->tally.unsent_ns += io->unsent_ns;
            workload->tally.bytes += workload->io_bytes;
            workload->last_measured_ns = now_ns;
            atomic_store_explicit(&workload->progress_ios, workload->tally.latency.count,
                                  memory_order_relaxed);
        }
    }
    issue_next(workload, io, now_ns);
}

void tally_merge(struct tally *into, const struct tally *from)
{
    into->bytes += from->bytes;
    into->unsent_ns += from->unsent_ns;
    into->errors += from->errors;
    into->verified += from->verified;
    into->unverified += from->unverified;
    histogram_merge(&into->latency, &from->latency);
    histogram_merge(&into->wire_latency, &from->wire_latency);
}

json_t *tally_report(const struct tally *tally, double seconds)
{
    const struct histogram *latency = &tally->latency;
    double count = (double)latency->count;
    json_t *report = json_pack(
        "{sI sf sf sf sf sf sf sf sf sI sI sI sf}", "ios", (json_int_t)latency->count, "seconds",
        seconds, "iops", count / seconds, "mib_s", (double)tally->bytes / MIB / seconds, "mean_us",
        (double)latency->sum_ns / MAX(count, 1) / 1e3, "p50_us",
        (double)histogram_quantile_ns(latency, 0.5) / 1e3, "p99_us",
        (double)histogram_quantile_ns(latency, 0.99) / 1e3, "p9999_us",
        (double)histogram_quantile_ns(latency, 0.9999) / 1e3, "max_us",
        (double)latency->max_ns / 1e3, "errors", (json_int_t)tally->errors, "verified",
        (json_int_t)tally->verified, "unverified", (json_int_t)tally->unverified, "unsent_us",
        (double)tally->unsent_ns / MAX(count, 1) / 1e3);
    if (tally->wire_latency.count)
        json_object_set_new(
            report, "wire_p99_us",
            json_real((double)histogram_quantile_ns(&tally->wire_latency, 0.99) / 1e3));
    return report;
}
