/* Each core's instances of the P4 program, by core index. The control core's are the masters. */
#pragma once

#include "dpdk_app/pipeline/pdu_stage.h"
#include "dpdk_app/runtime/core.h"

extern struct p4_pipeline *core_pipelines[MAX_CORES]; /* that commands pass */
extern struct p4_pipeline *port_pipelines[MAX_CORES]; /* that frames pass, once there is a port */

/* Makes those of one kind that are missing. The control core's is last, and says that all exist. */
bool pipelines_create(struct p4_pipeline **pipelines, struct failure *why);
void pipelines_destroy(void);
