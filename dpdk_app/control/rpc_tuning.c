/* What the target adapts by itself: seeing it, and holding it still. */
#include <string.h>

#include "dpdk_app/backend/workers.h"
#include "dpdk_app/control/rpc.h"
#include "dpdk_app/runtime/mechanisms.h"
#include "dpdk_app/sched/device_depth.h"

static json_t *set_tuning(json_t *params, struct failure *why)
{
    static const char *const names[MECHANISM_COUNT] = {
        "device_depth",    "freight_timer",  "adaptive_chunks", "adaptive_polling",
        "lock_free_slots", "copy_detection", "device_pace"};
    json_t *without = NULL, *name;
    json_int_t workers = 0;
    if (!rpc_unpack(params, why, "{s?o s?I}", "without", &without, "workers", &workers))
        return NULL;
    if (workers < 0 || workers > MAX_WORKERS)
        return RPC_ERROR(why, RPC_INVALID_PARAMS, "workers must be from 0 to %d", MAX_WORKERS);
    unsigned off = 0;
    size_t index;
    json_array_foreach (without, index, name) {
        for (unsigned i = 0; json_is_string(name) && i < MECHANISM_COUNT; i++)
            off |= !strcmp(json_string_value(name), names[i]) << i;
    }
    if (without &&
        (!json_is_array(without) || json_array_size(without) != (size_t)__builtin_popcount(off)))
        return RPC_ERROR(why, RPC_INVALID_PARAMS,
                         "without must list some of %s, %s, %s, %s, %s, %s and %s", names[0],
                         names[1], names[2], names[3], names[4], names[5], names[6]);
    mechanisms_off = off;
    workers_fix_count(workers);
    return json_true();
}

json_t *rpc_describe_devices(void)
{
    json_t *list = json_array();
    LIST_EACH (device, &devices, struct device, link) {
        const struct device_pace *pace = device_pace_in_force(&device->load, monotonic_ns());
        json_array_append_new(
            list, json_pack("{ss sI sb si}", "name", device->name, "depth_bytes",
                            (json_int_t)device_depth_bytes(&device->load, monotonic_ns()), "paced",
                            pace && pace->rate, "workers",
                            device->workers ? workers_count(device->workers) : 0));
    }
    return list;
}

const struct rpc_method rpc_tuning_methods[] = {{"laneway_set_tuning", set_tuning}, {0}};
