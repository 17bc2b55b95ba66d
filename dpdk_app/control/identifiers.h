/* UUIDs and NGUIDs as RPC spells them. */
#pragma once

#include <uuid/uuid.h>

#include "dpdk_app/control/rpc.h"

/* Takes 32 hexadecimal digits, with or without a UUID's hyphens. NULL leaves `value` alone. */
bool identifier_parse(const char *key, const char *text, uuid_t value, struct failure *why);
json_t *uuid_to_json(const uuid_t value);
json_t *nguid_to_json(const uuid_t value);
