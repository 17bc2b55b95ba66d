/* Setting the caps of tenants and volumes. */
#pragma once

#include "dpdk_app/control/rpc.h"

bool caps_check_range(json_int_t iops, json_int_t bytes_per_s, struct failure *why);
/* False if it had those already. */
bool caps_set(struct budget *budget, struct caps caps);
void caps_set_on_volume(struct volume *volume, enum cap_kind kind, struct caps caps);
/* For reads and writes together. A cap of CAP_UNCHANGED stays as it is. */
#define CAP_UNCHANGED INT64_MIN
bool caps_change_on_volume(struct volume *volume, json_int_t iops, json_int_t bytes_per_s,
                           struct failure *why);
