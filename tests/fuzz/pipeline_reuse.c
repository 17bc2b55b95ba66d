/*
 * Making a pipeline takes longer than most inputs do, so the linker's --wrap has used ones emptied
 * and given out again.
 */
#include <string.h>

#include "dpdk_app/pipeline/runtime.h"
#include "dpdk_app/runtime/limits.h"
#include "tests/fuzz/script.h"

WRAPPED(p4_pipeline_create);
WRAPPED(p4_pipeline_destroy);

static struct p4_pipeline *spares[MAX_CORES], *unused;
static unsigned spare_count;

struct p4_pipeline *__wrap_p4_pipeline_create(const struct p4_pipeline *meter_lender)
{
    (void)meter_lender; /* it keeps meters of its own, because it outlives any lender */
    return spare_count ? spares[--spare_count] : __real_p4_pipeline_create(NULL);
}

static const struct p4_entry *first_entry(const struct p4_pipeline *pipeline, unsigned table)
{
    uint32_t cursor = 0;
    return p4_table_next(pipeline, table, &cursor);
}

void __wrap_p4_pipeline_destroy(struct p4_pipeline *pipeline)
{
    if (!pipeline)
        return;
    unused = unused ?: __real_p4_pipeline_create(NULL);
    for (unsigned table = 0; table < p4_program.table_count; table++) {
        for (const struct p4_entry *entry; (entry = first_entry(pipeline, table));) {
            struct p4_entry copy = *entry;
            p4_table_delete(pipeline, table, copy.key);
        }
    }
    for (unsigned i = 0; i < p4_program.array_count; i++)
        memcpy(pipeline->arrays[i], unused->arrays[i],
               p4_program.arrays[i].size * sizeof(uint64_t));
    spares[spare_count++] = pipeline;
}
