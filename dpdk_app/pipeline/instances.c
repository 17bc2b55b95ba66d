#include "dpdk_app/pipeline/instances.h"

#include <errno.h>

struct p4_pipeline *core_pipelines[MAX_CORES], *port_pipelines[MAX_CORES];

bool pipelines_create(struct p4_pipeline **pipelines, struct failure *why)
{
    /* The first is made last, because others take it as a sign that all are there. */
    struct p4_pipeline **lender = &pipelines[core_count - 1];
    for (unsigned i = core_count; i-- > 0;) {
        if (!pipelines[i] && !(pipelines[i] = p4_pipeline_create(*lender)))
            return FAIL(why, -ENOMEM, "no memory for a pipeline");
    }
    return true;
}

void pipelines_destroy(void)
{
    for (unsigned i = 0; i < core_count; i++) {
        p4_pipeline_destroy(core_pipelines[i]);
        p4_pipeline_destroy(port_pipelines[i]);
        core_pipelines[i] = port_pipelines[i] = NULL;
    }
}
