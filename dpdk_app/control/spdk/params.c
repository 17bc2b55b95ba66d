/* SPDK's parameters that laneway has no use for: those that only tune, and those it lacks. */
#include <string.h>

#include "dpdk_app/control/spdk/spdk.h"

#define METADATA "md_size md_interleave dif_type dif_is_head_of_md dif_pi_format"
#define LAYOUT_HINTS                                                               \
    "physical_block_size optimal_io_boundary numa_id preferred_write_granularity " \
    "preferred_write_alignment optimal_write_size preferred_unmap_granularity "    \
    "preferred_unmap_alignment"

static const struct rule {
    const char *method;  /* or the start of several */
    const char *ignored; /* whatever their value */
    const char *lacking; /* accepted only while they are off */
} rules[] = {
    {"nvmf_", "", "tgt_name"},
    {"bdev_malloc_create", LAYOUT_HINTS, METADATA},
    {"bdev_null_create", LAYOUT_HINTS, METADATA},
    {"bdev_aio_create", "nowait", ""},
    {"bdev_get_bdevs", "timeout", ""},
    {"bdev_get_iostat", "", "per_channel reset_mode"},
    {"framework_get_config", "with_batches", ""},
    {"nvmf_create_transport",
     "max_queue_depth max_aq_depth max_io_qpairs_per_ctrlr max_qpairs_per_ctrlr "
     "in_capsule_data_size max_io_size io_unit_size num_shared_buffers buf_cache_size "
     "iobuf_small_cache_size iobuf_large_cache_size zcopy c2h_success sock_priority "
     "abort_timeout_sec ack_timeout data_wr_pool_size disable_command_passthru kas min_kato "
     "control_msg_num acceptor_poll_rate acceptor_backlog num_cqe max_srq_depth no_srq "
     "no_wr_batching wr_batching disable_mappable_bar0 disable_adaptive_irq "
     "disable_shadow_doorbells",
     "dif_insert_or_strip masked_oncs masked_fuses"},
    {"nvmf_create_subsystem", "dmrsl wzsl max_discard_size_kib max_write_zeroes_size_kib",
     "passthrough enable_nssr"},
    {"nvmf_subsystem_add_ns", "", "no_auto_visible hide_metadata"},
    {"nvmf_subsystem_add_listener", "sock_impl numa_id transport", ""},
    {"nvmf_subsystem_remove_listener", "secure_channel transport", ""},
    {"nvmf_subsystem_listener_set_ana_state", "transport", ""},
    {"nvmf_subsystem_remove_host", "timeout_ms", ""},
    {"nvmf_set_config", "poll_groups_mask dup_host_policy acceptor_poll_rate conn_sched",
     "admin_cmd_passthru discovery_filters discovery_filter"},
    {"nvmf_set_crdt", "", "crdt1 crdt2 crdt3"},
};

static bool lists(const char *words, const char *key)
{
    while (*words) {
        size_t length = strcspn(words, " ");
        if (length == strlen(key) && memcmp(words, key, length) == 0)
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

static bool is_plainly_off(const json_t *value)
{
    if (json_is_string(value))
        return lists("none match_any nvmf_tgt", json_string_value(value));
    return json_is_false(value) || json_is_null(value) ||
           (json_is_integer(value) && !json_integer_value(value)) ||
           (json_is_array(value) && !json_array_size(value));
}

static bool is_off(json_t *value)
{
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member) {
        if (!is_plainly_off(member))
            return false;
    }
    return json_is_object(value) || is_plainly_off(value);
}

static bool apply(const struct rule *rule, json_t *params, struct failure *why)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(params, next, key, value)
    {
        if (lists(rule->lacking, key) && !is_off(value))
            return FAIL(why, RPC_INVALID_PARAMS, "unsupported parameter: %s", key);
        if (lists(rule->lacking, key) || lists(rule->ignored, key))
            json_object_del(params, key);
    }
    return true;
}

bool spdk_sift_params(const char *method, json_t *params, struct failure *why)
{
    for (const struct rule *rule = rules; rule < rules + ARRAY_LENGTH(rules); rule++) {
        if (strncmp(method, rule->method, strlen(rule->method)) == 0 &&
            !(apply(rule, params, why) && apply(rule, json_object_get(params, "namespace"), why) &&
              apply(rule, json_object_get(params, "listen_address"), why)))
            return false;
    }
    return true;
}
