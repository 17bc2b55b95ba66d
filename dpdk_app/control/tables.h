/* Keeps every core's pipeline alike. The control core's own instance is the master copy. */
#pragma once

#include "dpdk_app/pipeline/pdu_stage.h"
#include "dpdk_app/sched/tenant.h"

/* Returns once every core has the change. False if the table is full, or had no such entry. */
bool tables_change(struct table_change change);

/* Creates a tenant with its entries: its lane, and coalescing. */
struct tenant *tables_create_tenant(const char *name, enum lane lane, struct failure *why);
