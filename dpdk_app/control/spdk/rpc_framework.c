/* What SPDK's tools ask of any target: its version, its transport, and tuning that has no object.
 */
#include <string.h>

#include "dpdk_app/control/spdk/spdk.h"
#include "dpdk_app/nvme/subsystem.h"

static bool transport_created;

static json_t *get_version(json_t *params, struct failure *why)
{
    enum { FOLLOWED_MAJOR = 26, FOLLOWED_MINOR = 9 }; /* tools choose their calls by these */
    if (!rpc_unpack(params, why, "{}"))
        return NULL;
    return json_pack("{ss s{si si si ss}}", "version", "laneway " LANEWAY_VERSION, "fields",
                     "major", FOLLOWED_MAJOR, "minor", FOLLOWED_MINOR, "patch", 0, "suffix",
                     "-laneway");
}

static json_t *do_nothing(json_t *params, struct failure *why)
{
    return rpc_unpack(params, why, "{}") ? json_true() : NULL;
}

/* For SPDK's own pools, threads and drivers, whatever the parameters. */
static json_t *ignore(json_t *params, struct failure *why)
{
    (void)params;
    (void)why;
    return json_true();
}

bool spdk_check_transport(const char *name, struct failure *why)
{
    return strcasecmp(name, "tcp") == 0 || FAIL(why, RPC_INVALID_PARAMS, "trtype must be TCP");
}

static json_t *create_transport(json_t *params, struct failure *why)
{
    const char *name;
    if (!rpc_unpack(params, why, "{ss}", "trtype", &name) || !spdk_check_transport(name, why))
        return NULL;
    if (transport_created)
        return RPC_ERROR(why, RPC_INTERNAL_ERROR, "Transport type '%s' already exists", name);
    transport_created = true;
    return json_true();
}

/* With the values that are in force, not those that were asked for. */
json_t *spdk_describe_transports(void)
{
    bool exists = transport_created;
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        for (unsigned i = 0; i < MAX_LISTENERS; i++)
            exists |= subsystem_listener(subsystem, i) != NULL;
    }
    if (!exists)
        return json_array();
    json_t *transport =
        json_pack("{ss si si si si si sb sb sb sb si}", "trtype", "TCP", "max_queue_depth",
                  MAX_QUEUE_ENTRIES, "max_aq_depth", MAX_QUEUE_ENTRIES, "max_io_qpairs_per_ctrlr",
                  MAX_IO_QUEUES, "in_capsule_data_size", MAX_CAPSULE_DATA_BYTES, "max_io_size",
                  MAX_TRANSFER_BYTES, "dif_insert_or_strip", false, "zcopy", true, "c2h_success",
                  true, "disable_command_passthru", true, "kas", 1);
    static const char *const unused[] = {"iobuf_small_cache_size",
                                         "iobuf_large_cache_size",
                                         "sock_priority",
                                         "abort_timeout_sec",
                                         "ack_timeout",
                                         "data_wr_pool_size",
                                         "min_kato"};
    for (size_t i = 0; i < ARRAY_LENGTH(unused); i++)
        json_object_set_new(transport, unused[i], json_integer(0));
    return json_pack("[o]", transport);
}

static json_t *get_transports(json_t *params, struct failure *why)
{
    const char *name = "tcp";
    if (!rpc_unpack(params, why, "{s?s}", "trtype", &name) || !spdk_check_transport(name, why))
        return NULL;
    return spdk_describe_transports();
}

const struct rpc_method spdk_framework_methods[] = {
    {"spdk_get_version", get_version},
    {"framework_wait_init", do_nothing},
    {"nvmf_create_transport", create_transport},
    {"nvmf_get_transports", get_transports},
    {"nvmf_set_crdt", do_nothing},
    {"bdev_wait_for_examine", do_nothing},
    {"framework_start_init", do_nothing},
    {"accel_assign_opc", ignore},
    {"accel_set_options", ignore},
    {"bdev_enable_histogram", ignore},
    {"bdev_set_qd_sampling_period", ignore},
    {"bdev_virtio_blk_set_hotplug", ignore},
    {"dsa_scan_accel_module", ignore},
    {"ioat_scan_accel_module", ignore},
    {"scheduler_set_options", ignore},
    {"virtio_blk_create_transport", ignore},
    {"bdev_iscsi_set_options", ignore},
    {"bdev_nvme_set_hotplug", ignore},
    {"bdev_nvme_set_options", ignore},
    {"bdev_raid_set_options", ignore},
    {"bdev_set_options", ignore},
    {"framework_set_scheduler", ignore},
    {"fsdev_set_opts", ignore},
    {"iobuf_set_options", ignore},
    {"iscsi_set_options", ignore},
    {"keyring_linux_set_options", ignore},
    {"nvmf_set_max_subsystems", ignore},
    {"sock_impl_set_options", ignore},
    {"sock_set_default_impl", ignore},
    {0},
};
