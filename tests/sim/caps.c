#include "tests/sim/caps.h"

#include <inttypes.h>

#define BURST_NS (20 * NS_PER_MS) /* what an idle tenant may have saved up */
enum { MAX_SERVED = 1 << 14 };

struct caps_totals caps_totals;

static struct record {
    struct caps caps;
    unsigned count;
    struct served {
        uint64_t submitted_ns, completed_ns;
        uint32_t bytes;
    } served[MAX_SERVED]; /* in order of completion */
} records[HOST_COUNT];

static void tell_target(unsigned host_index, uint64_t since_ns)
{
    struct caps caps = records[host_index].caps;
    if (sabotage == SABOTAGE_NO_IOPS_CAP)
        caps.iops = 0;
    if (sabotage == SABOTAGE_NO_BYTES_CAP)
        caps.bytes_per_s = 0;
    budget_set(&tenant_by_number(host_index + 1)->budget, caps, since_ns);
}

void caps_choose(bool any)
{
    for (unsigned i = 0; i < HOST_COUNT; i++) {
        struct caps *caps = &records[i].caps;
        *caps = (struct caps){0};
        if (any && random_below(2))
            caps->iops = 500 + random_below(4000);
        if (any && random_below(2))
            caps->bytes_per_s = (uint64_t)(4000 + random_below(30000)) * world.block_bytes;
        records[i].count = 0;
        tell_target(i, world.now_ns);
    }
}

void caps_note_connect(unsigned host_index)
{
    if (sabotage == SABOTAGE_REFILLED)
        tell_target(host_index, world.now_ns - BURST_NS);
}

void caps_note_served(unsigned host_index, uint64_t submitted_ns, uint32_t bytes)
{
    struct record *record = &records[host_index];
    if (record->count == MAX_SERVED)
        violation("the record of served commands is full");
    record->served[record->count++] = (struct served){submitted_ns, world.now_ns, bytes};
}

/* Returns whether any span came within a tenth of the cap. */
static bool check_cap(const struct record *record, uint64_t per_second, bool in_bytes)
{
    const struct served *end = record->served + record->count;
    bool reached = false;
    for (const struct served *opening = record->served; per_second && opening < end; opening++) {
        uint64_t used = 0, largest = 0;
        for (const struct served *each = record->served; each < end; each++) {
            if (each->submitted_ns < opening->submitted_ns)
                continue;
            uint64_t amount = in_bytes ? each->bytes : 1;
            uint64_t span_ns = each->completed_ns - opening->submitted_ns;
            uint64_t earned = howmany((span_ns + BURST_NS) * per_second, NS_PER_SECOND);
            used += amount;
            largest = MAX(largest, amount);
            if (used > earned + largest)
                violation("%" PRIu64 " %s in %" PRIu64 " us passed a cap of %" PRIu64 " a second",
                          used, in_bytes ? "bytes" : "commands", span_ns / NS_PER_US, per_second);
            reached |= used >= earned - earned / 10;
        }
    }
    return reached;
}

void caps_check(void)
{
    for (const struct record *record = records; record < records + HOST_COUNT; record++) {
        caps_totals.held_by_iops += check_cap(record, record->caps.iops, false);
        caps_totals.held_by_bytes += check_cap(record, record->caps.bytes_per_s, true);
    }
}
