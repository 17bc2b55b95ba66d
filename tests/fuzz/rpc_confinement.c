#include "tests/fuzz/rpc_confinement.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dpdk_app/control/opening.h"
#include "dpdk_app/control/rpc.h"
#include "dpdk_app/control/spdk/spdk.h"
#include "dpdk_app/nvme/auth/challenger.h"
#include "dpdk_app/runtime/core.h"
#include "dpdk_app/runtime/mechanisms.h"
#include "dpdk_app/transport/shm/policy.h"
#include "dpdk_app/transport/tcp/listener.h"
#include "tests/fuzz/stage.h"

enum { MAX_CALLS = 200, MAX_VOLUME_BYTES = 1 * MIB };

/* A method that is not listed is refused, so a new one is out of reach until it has been judged. */
static const char harmless_methods[] =
    " bdev_aio_delete bdev_delay_create bdev_delay_delete bdev_get_bdevs bdev_get_iostat "
    "bdev_malloc_create bdev_malloc_delete bdev_null_create bdev_null_delete bdev_set_options "
    "bdev_set_qos_limit bdev_uring_delete framework_get_config framework_get_subsystems "
    "framework_wait_init keyring_file_add_key keyring_file_remove_key keyring_get_keys "
    "laneway_bdev_delay_create laneway_bdev_delete laneway_bdev_grow "
    "laneway_get_flows laneway_get_metrics laneway_get_status laneway_local_attach "
    "laneway_local_detach laneway_p4_delete_entry laneway_p4_get_counter laneway_p4_get_entries "
    "laneway_p4_get_meter laneway_p4_set_entry laneway_p4_set_meter laneway_set_tuning "
    "laneway_subsystem_set_local_tenants laneway_tenant_create laneway_tenant_delete "
    "laneway_tenant_set laneway_tenant_set_policy nvmf_create_subsystem nvmf_create_transport "
    "nvmf_delete_subsystem nvmf_get_stats nvmf_get_subsystems nvmf_get_transports nvmf_set_config "
    "nvmf_set_crdt nvmf_subsystem_add_host nvmf_subsystem_add_ns nvmf_subsystem_allow_any_host "
    "nvmf_subsystem_get_controllers nvmf_subsystem_get_qpairs nvmf_subsystem_remove_host "
    "nvmf_subsystem_remove_listener nvmf_subsystem_remove_ns nvmf_subsystem_set_keys "
    "rpc_get_methods spdk_get_version bdev_null_resize laneway_bdev_close laneway_bdev_declare "
    "laneway_bdev_examine "
    "laneway_bdev_set laneway_get_pending laneway_get_state laneway_local_get_offers "
    "laneway_subsystem_set laneway_tenant_set_members "
    "nvmf_subsystem_get_listeners ";

static unsigned call_count;

WRAPPED(spdk_sift_params);
WRAPPED(key_read);
WRAPPED(volume_open);
WRAPPED(volume_extend);
WRAPPED(policy_set);
WRAPPED(mediator_open);
WRAPPED(listener_close);
WRAPPED(core_call);
WRAPPED(cores_pause_for);

static bool refuse(struct failure *why)
{
    return FAIL(why, -EPERM, "the fuzzer may not do that");
}

static bool is_listed(const char *method)
{
    char word[64];
    return snprintf(word, sizeof(word), " %s ", method) < (int)sizeof(word) &&
           !strchr(method, ' ') && strstr(harmless_methods, word);
}

/* Every call passes here before its handler. */
bool __wrap_spdk_sift_params(const char *method, json_t *params, struct failure *why)
{
    if (!is_listed(method) || ++call_count > MAX_CALLS)
        return refuse(why);
    return __real_spdk_sift_params(method, params, why);
}

static const char *key_path(unsigned number)
{
    return stage_path((char[]){(char)('0' + number), '\0'});
}

void confinement_write_key(uint8_t number, struct script text)
{
    const char *path = key_path(number % KEY_FILE_COUNT);
    (void)unlink(path);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (fd < 0 || write(fd, text.next, script_bytes(text)) < 0 ||
        fchmod(fd, number & KEY_FILE_PUBLIC ? 0640 : 0600) != 0)
        finding("a key file cannot be written");
    close(fd);
}

bool __wrap_key_read(struct key *key, const char *path, bool guarded, struct failure *why)
{
    if (path[0] != '/' || path[1] < '0' || path[1] >= '0' + KEY_FILE_COUNT || path[2])
        return refuse(why);
    return __real_key_read(key, key_path(path[1] - '0'), guarded, why);
}

void __wrap_volume_open(struct volume *volume, const struct driver *driver,
                        const struct volume_settings *settings, struct volume_change *change)
{
    struct volume_settings within_limit = *settings;
    if (driver != &null_driver && driver != &added_latency_driver &&
        settings->bytes > MAX_VOLUME_BYTES)
        within_limit.bytes = 0; /* which fails */
    __real_volume_open(volume, driver, &within_limit, change);
}

void __wrap_volume_extend(struct volume *volume, uint64_t bytes, struct volume_change *change)
{
    bool too_large = bytes > MAX_VOLUME_BYTES && strcmp(volume->backend->name, "null") != 0;
    __real_volume_extend(volume, too_large ? 0 : bytes, change);
}

bool __wrap_policy_set(const struct tenant *tenant, const struct policy_rules *rules,
                       struct failure *why)
{
    (void)tenant;
    (void)rules;
    return refuse(why);
}

bool __wrap_mediator_open(struct mediator *mediator, const struct tenant *tenant,
                          const struct namespace_entry *namespace, int socket_fd,
                          struct failure *why)
{
    (void)mediator;
    (void)tenant;
    (void)namespace;
    (void)socket_fd;
    return refuse(why);
}

/* The simulated listener has no socket. */
void __wrap_listener_close(struct listener *listener)
{
    (void)listener;
}

/* One thread is every core, and RPC runs between their steps. */
void __wrap_core_call(struct core *core, void (*function)(struct core *, void *), void *argument)
{
    function(core, argument);
}

void __wrap_cores_pause_for(void (*function)(void *), void *argument)
{
    function(argument);
}

void confinement_forget_objects(void)
{
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        const struct tenant *tenant = tenant_by_number(number);
        if (tenant) {
            rpc_forget_members(tenant);
            implied_keep(tenant->name);
        }
    }
    LIST_EACH (volume, &volumes, struct volume, link)
        opening_forget(volume);
}

void confinement_reset(void)
{
    delays_forget_awaiting();

    for (unsigned i = 0; i < KEY_FILE_COUNT; i++)
        (void)unlink(key_path(i));
    dhchap_allowed = DHCHAP_ALL_CHOICES;
    mechanisms_off = 0;
    call_count = 0;
}
