/* Keeps every core's pipeline alike. The control core's own instance is the master copy. */
#pragma once

#include "dpdk_app/io/tenant.h"
#include "dpdk_app/pipeline/pdu_stage.h"

/* Returns once every core has the change. False if the table is full, or had no such entry. */
bool tables_change(struct table_change change);

/* Grows with each such change. */
unsigned tables_version(void);

/* As tables_change, for the pipeline of the raw ports, which must exist. */
bool tables_change_on_ports(struct table_change change);
/* Lets frames pass between the two, before any agent has said more. */
void tables_link_ports(unsigned host_port, unsigned target_port);

/* Adds the cells of a counter or register to `totals`: the ports', or every data core's. */
void tables_add_array(unsigned array, bool on_ports, uint64_t *totals);

/* Creates a tenant with its entries: its lane, and coalescing. */
struct tenant *tables_create_tenant(const char *name, enum lane lane, struct failure *why);
/* Nothing may refer to it any more. Its number starts afresh. */
void tables_destroy_tenant(struct tenant *tenant);
