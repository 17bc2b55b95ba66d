/* Describing, rescanning and deleting volumes, under SPDK's method names. */
#include <errno.h>
#include <string.h>

#include "dpdk_app/control/identifiers.h"
#include "dpdk_app/control/opening.h"
#include "dpdk_app/control/spdk/spdk.h"

/* SPDK's names for what each of its methods makes. */
static const struct product {
    const char *method, *name, *module;
} products[] = {
    {"bdev_malloc_create", "Malloc disk"},   {"bdev_null_create", "Null disk"},
    {"bdev_aio_create", "AIO disk", "aio"},  {"bdev_uring_create", "URING bdev", "uring"},
    {"bdev_delay_create", "delay", "delay"}, {"", "laneway volume"}};
enum { MALLOC, NULL_DISK, AIO, URING, DELAY, OUR_OWN };

static const struct product *product_of(const struct volume *volume)
{
    const char *method = json_string_value(json_object_get(opening_origin(volume), "method"));
    const struct product *product = products;
    while (product < products + OUR_OWN && strcmp(product->method, method ?: "") != 0)
        product++;
    return product;
}

static json_t *describe_driver(const struct volume *volume)
{
    json_t *details = json_pack("{ss sb ss* ss*}", "backend", volume_backend_name(volume),
                                "readonly", volume->read_only, "filename", volume->path, "device",
                                volume->device ? volume->device->name : NULL);
    json_object_update_new(details, rpc_describe_health(volume));
    if (strcmp(volume_backend_name(volume), "file") == 0)
        json_object_set_new(details, "direct", json_boolean(volume->traits.direct));
    if (volume->sharing)
        json_object_set_new(details, "standby", json_boolean(volume_is_standby(volume)));
    json_t *drivers = json_pack("{so}", "laneway", details);
    const json_t *given = json_object_get(opening_origin(volume), "params");
    const char *module = product_of(volume)->module;
    if (module)
        json_object_set_new(drivers, module,
                            volume->base
                                ? json_deep_copy(given)
                                : json_pack("{ss* sb sb sb sb}", "filename", volume->path,
                                            "block_size_override",
                                            json_object_get(given, "block_size") != NULL,
                                            "readonly", volume->read_only, "fallocate",
                                            !volume->traits.keeps_blocks, "nowait", false));
    if (volume->base)
        json_object_set_new(json_object_get(drivers, module), "uuid", uuid_to_json(volume->uuid));
    return drivers;
}

static json_t *describe_operations(const struct volume *volume)
{
    static const char *const lacking[] = {
        "nvme_admin",    "nvme_io",         "nvme_io_md",  "nvme_iov_md", "nvme_nssr",
        "get_zone_info", "zone_management", "zone_append", "compare",     "compare_and_write",
        "abort",         "seek_hole",       "seek_data",   "copy",        "write_uncorrectable"};
    bool writes = !volume->read_only;
    json_t *operations =
        json_pack("{sb sb sb sb sb sb sb}", "read", true, "write", writes, "unmap",
                  writes && !volume->traits.keeps_blocks, "write_zeroes", writes, "flush", true,
                  "reset", true, "zcopy", volume->backend && volume_is_memory(volume));
    for (size_t i = 0; i < ARRAY_LENGTH(lacking); i++)
        json_object_set_new(operations, lacking[i], json_false());
    return operations;
}

static json_t *describe(const struct volume *volume)
{
    static const char *const hints[] = {"preferred_write_alignment", "preferred_write_granularity",
                                        "optimal_write_size", "preferred_unmap_alignment",
                                        "preferred_unmap_granularity"};
    json_t *limits = spdk_describe_limits(volume);
    json_t *description = json_pack(
        "{ss s[o] ss si sI so si so sb ss* sb so so}", "name", volume->name, "aliases",
        uuid_to_json(volume->uuid), "product_name", product_of(volume)->name, "block_size",
        1 << volume->block_shift, "num_blocks", (json_int_t)(volume->bytes >> volume->block_shift),
        "uuid", uuid_to_json(volume->uuid), "numa_id", -1, "assigned_rate_limits", limits,
        "claimed", volume->claimed, "claim_type", volume->claimed ? "exclusive_write" : NULL,
        "zoned", false, "supported_io_types", describe_operations(volume), "driver_specific",
        describe_driver(volume));
    for (size_t i = 0; i < ARRAY_LENGTH(hints); i++)
        json_object_set_new(description, hints[i], json_integer(0));
    return description;
}

static json_t *get_bdevs(json_t *params, struct failure *why)
{
    const char *name = NULL;
    const struct volume *only = NULL;
    if (!rpc_unpack(params, why, "{s?s}", "name", &name) ||
        (name && !(only = rpc_find_volume(name, why))))
        return NULL;
    json_t *list = json_array();
    LIST_EACH (volume, &volumes, struct volume, link) {
        if (only ? volume == only : !volume->is_tentative)
            json_array_append_new(list, describe(volume));
    }
    return list;
}

static json_t *delete_product(const struct product *product, json_t *params, struct failure *why)
{
    const char *name;
    struct volume *volume;
    if (!rpc_unpack(params, why, "{ss}", "name", &name) || !(volume = rpc_find_volume(name, why)))
        return NULL;
    if (product_of(volume) != product)
        return RPC_ERROR(why, -ENODEV, "No such device: %s did not make \"%s\"", product->method,
                         name);
    rpc_delete_volume(volume);
    return json_true();
}

#define DELETER(name, product)                               \
    static json_t *name(json_t *params, struct failure *why) \
    {                                                        \
        return delete_product(product, params, why);         \
    }
DELETER(malloc_delete, &products[MALLOC])
DELETER(null_delete, &products[NULL_DISK])
DELETER(aio_delete, &products[AIO])
DELETER(uring_delete, &products[URING])
DELETER(delay_delete, &products[DELAY])

static json_t *rescan(json_t *params, struct failure *why)
{
    const char *name;
    struct volume *volume;
    if (!rpc_unpack(params, why, "{ss}", "name", &name) || !(volume = rpc_find_volume(name, why)))
        return NULL;
    if (product_of(volume) != &products[AIO] && product_of(volume) != &products[URING])
        return RPC_ERROR(why, -ENODEV, "No such device: \"%s\" is not on a file", name);
    return rpc_is_rehearsal ? json_true() : rpc_rescan_volume(volume, why);
}

static json_t *null_resize(json_t *params, struct failure *why)
{
    const char *name;
    json_int_t mib;
    struct volume *volume;
    if (!rpc_unpack(params, why, "{ss sI}", "name", &name, "new_size", &mib) ||
        !(volume = rpc_find_volume(name, why)))
        return NULL;
    if (product_of(volume) != &products[NULL_DISK] || mib < 0 || mib > INT64_MAX / MIB)
        return RPC_ERROR(why, -EINVAL, "name must be a null bdev, and new_size a count of MiB");
    return rpc_grow_volume(volume, mib * MIB, false, why);
}

const struct rpc_method spdk_bdev_info_methods[] = {
    {"bdev_get_bdevs", get_bdevs},       {"bdev_malloc_delete", malloc_delete},
    {"bdev_null_delete", null_delete},   {"bdev_aio_delete", aio_delete},
    {"bdev_uring_delete", uring_delete}, {"bdev_delay_delete", delay_delete},
    {"bdev_aio_rescan", rescan},         {"bdev_uring_rescan", rescan},
    {"bdev_null_resize", null_resize},   {0},
};
