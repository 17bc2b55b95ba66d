/* Volumes that exist, whatever their backend: describing, growing and deleting them. */
#include <errno.h>
#include <string.h>

#include "dpdk_app/backend/file/file.h"
#include "dpdk_app/control/identifiers.h"
#include "dpdk_app/control/removal.h"
#include "dpdk_app/nvme/controller.h"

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
    const char *method = json_string_value(json_object_get(rpc_volume_origin(volume), "method"));
    const struct product *product = products;
    while (product < products + OUR_OWN && strcmp(product->method, method ?: "") != 0)
        product++;
    return product;
}

struct volume *rpc_find_volume(const char *name, struct failure *why)
{
    struct volume *volume = volume_by_name(name);
    uuid_t alias;
    if (!volume && uuid_parse(name, alias) == 0) {
        LIST_EACH (each, &volumes, struct volume, link)
            volume = uuid_compare(each->uuid, alias) ? volume : each;
    }
    if (!volume)
        failure_set(why, -ENODEV, "No such device: there is no volume \"%s\"", name);
    return volume;
}

static json_t *describe_driver(const struct volume *volume)
{
    json_t *details = json_pack("{ss sb ss* ss*}", "backend", volume->backend->name, "readonly",
                                volume->read_only, "filename", volume->path, "device",
                                volume->device ? volume->device->name : NULL);
    if (volume->backend->submit == file_submit)
        json_object_set_new(details, "direct",
                            json_boolean(((const struct file_state *)volume->state)->direct));
    if (volume->backend->is_standby)
        json_object_set_new(details, "standby", json_boolean(volume_is_standby(volume)));
    json_t *drivers = json_pack("{so}", "laneway", details);
    const json_t *given = json_object_get(rpc_volume_origin(volume), "params");
    const char *module = product_of(volume)->module;
    if (module)
        json_object_set_new(
            drivers, module,
            volume->base
                ? json_deep_copy(given)
                : json_pack("{ss sb sb sb sb}", "filename", volume->path, "block_size_override",
                            json_object_get(given, "block_size") != NULL, "readonly",
                            volume->read_only, "fallocate", true, "nowait", false));
    return drivers;
}

static json_t *describe_operations(const struct volume *volume)
{
    static const char *const lacking[] = {
        "nvme_admin",    "nvme_io",         "nvme_io_md",  "nvme_iov_md", "nvme_nssr",
        "get_zone_info", "zone_management", "zone_append", "compare",     "compare_and_write",
        "abort",         "seek_hole",       "seek_data",   "copy",        "write_uncorrectable"};
    bool writes = !volume->read_only;
    json_t *operations = json_pack("{sb sb sb sb sb sb sb}", "read", true, "write", writes, "unmap",
                                   writes, "write_zeroes", writes, "flush", true, "reset", true,
                                   "zcopy", volume_is_memory(volume));
    for (size_t i = 0; i < ARRAY_LENGTH(lacking); i++)
        json_object_set_new(operations, lacking[i], json_false());
    return operations;
}

static json_t *describe(const struct volume *volume)
{
    static const char *const hints[] = {"preferred_write_alignment", "preferred_write_granularity",
                                        "optimal_write_size", "preferred_unmap_alignment",
                                        "preferred_unmap_granularity"};
    json_t *limits = json_pack("{sI sI si si}", "rw_ios_per_sec", (json_int_t)volume->max_iops,
                               "rw_mbytes_per_sec", (json_int_t)volume->max_mib_per_s,
                               "r_mbytes_per_sec", 0, "w_mbytes_per_sec", 0);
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
        if (!only || volume == only)
            json_array_append_new(list, describe(volume));
    }
    return list;
}

static json_t *grow(json_t *params, struct failure *why)
{
    const char *name;
    json_int_t bytes;
    int only_prepares = false;
    struct volume *volume;
    if (!rpc_unpack(params, why, "{ss sI s?b}", "name", &name, "size", &bytes, "prepare",
                    &only_prepares) ||
        !(volume = rpc_find_volume(name, why)) || !volume_make_room(volume, MAX(bytes, 0), why))
        return NULL;
    if (only_prepares || volume->bytes == (uint64_t)bytes)
        return json_true();
    volume->bytes = bytes;
    struct subsystem *subsystem;
    const struct namespace_entry *entry = namespace_of_volume(volume, &subsystem);
    if (entry)
        controllers_notify(subsystem, entry->nsid);
    return json_true();
}

static json_t *delete_product(const struct product *product, json_t *params, struct failure *why)
{
    const char *name;
    struct volume *volume;
    if (!rpc_unpack(params, why, "{ss}", "name", &name) || !(volume = rpc_find_volume(name, why)))
        return NULL;
    if (product && product_of(volume) != product)
        return RPC_ERROR(why, -ENODEV, "No such device: %s did not make \"%s\"", product->method,
                         name);
    remove_volume(volume);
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
DELETER(any_delete, NULL)

const struct rpc_method rpc_volume_methods[] = {
    {"bdev_get_bdevs", get_bdevs},
    {"bdev_malloc_delete", malloc_delete},
    {"bdev_null_delete", null_delete},
    {"bdev_aio_delete", aio_delete},
    {"bdev_uring_delete", uring_delete},
    {"bdev_delay_delete", delay_delete},
    {"laneway_bdev_delete", any_delete},
    {"laneway_bdev_grow", grow},
    {0},
};
