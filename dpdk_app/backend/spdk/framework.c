#include "dpdk_app/backend/spdk/framework.h"

#include <rte_eal.h>
#include <spdk/bdev.h>
#include <spdk/env_dpdk.h>
#include <spdk/file.h>
#include <spdk/init.h>
#include <spdk/rpc.h>

#include "dpdk_app/backend/spdk/messages.h"
#include "dpdk_app/backend/spdk/runners.h"

#define BUFFER_USER "laneway"
enum { CACHED_SMALL_BUFFERS = 32, CACHED_LARGE_BUFFERS = 4 };

static struct {
    char config_path[PATH_MAX]; /* empty until the attempt */
    void *json;
    size_t json_bytes;
    bool has_runners, has_subsystems, running;
    uint32_t buffer_bytes;
} framework;

static void finish_with(int result, void *unused)
{
    (void)unused;
    errand_finish(result);
}

static void finish(void *unused)
{
    finish_with(0, unused);
}

/* Runs those of the file's methods that suit SPDK's present state. */
static void load_config(void *unused)
{
    spdk_subsystem_load_config(framework.json, (ssize_t)framework.json_bytes, finish_with, unused,
                               true);
}

static void start_subsystems(void *unused)
{
    spdk_subsystem_init(finish_with, unused);
}

static void stop_subsystems(void *unused)
{
    spdk_subsystem_fini(finish, unused);
}

/* Logical volumes and RAID sets appear only once their disks have been examined. */
static void await_bdevs(void *unused)
{
    int error = spdk_bdev_wait_for_examine(finish, unused);
    if (error)
        errand_finish(error);
}

static void take_buffers(void *unused)
{
    (void)unused;
    struct runner *runner = errand_runner();
    int error = spdk_iobuf_channel_init(&runner->buffers, BUFFER_USER, CACHED_SMALL_BUFFERS,
                                        CACHED_LARGE_BUFFERS);
    runner->has_buffers = !error;
    errand_finish(error);
}

static void return_buffers(void *unused)
{
    if (errand_runner()->has_buffers)
        spdk_iobuf_channel_fini(&errand_runner()->buffers);
    finish(unused);
}

static bool start(void)
{
    framework.has_runners = spdk_env_dpdk_post_init(false) == 0 && runners_start() == 0;
    if (!framework.has_runners || errand_run(STEWARD, load_config, NULL) != 0)
        return false;
    framework.has_subsystems = errand_run(STEWARD, start_subsystems, NULL) == 0;
    if (!framework.has_subsystems)
        return false;
    spdk_rpc_set_state(SPDK_RPC_RUNTIME);
    struct spdk_iobuf_opts pools;
    spdk_iobuf_get_opts(&pools, sizeof(pools));
    framework.buffer_bytes = 1U << (31 - __builtin_clz(pools.large_bufsize));
    return errand_run(STEWARD, load_config, NULL) == 0 &&
           errand_run(STEWARD, await_bdevs, NULL) == 0 &&
           spdk_iobuf_register_module(BUFFER_USER) == 0 &&
           errand_run_everywhere(take_buffers, NULL) == 0;
}

bool framework_start(const char *config_path, struct failure *why)
{
    if (framework.running)
        return strcmp(config_path, framework.config_path) == 0 ||
               FAIL(why, -EBUSY, "SPDK runs from %.600s; restart the target to use another file",
                    framework.config_path);
    if (framework.config_path[0])
        return FAIL(why, -EBUSY, "SPDK has failed to start; restart the target to try again");
    if (!rte_eal_has_hugepages())
        return FAIL(why, -ENOTSUP,
                    "SPDK needs hugepages, and the target started without; restart it with "
                    "bdev_config set");
    framework.json = spdk_posix_file_load_from_name(config_path, &framework.json_bytes);
    if (!framework.json)
        return FAIL(why, -ENOENT, "cannot read %s: %s", config_path, strerror(errno));
    (void)snprintf(framework.config_path, sizeof(framework.config_path), "%s", config_path);
    messages_capture();
    framework.running = start();
    free(framework.json);
    return framework.running ||
           FAIL(why, -EINVAL, "SPDK did not start from %s: %s", config_path, messages_errors());
}

void framework_stop(void)
{
    if (framework.has_subsystems) {
        errand_run_everywhere(return_buffers, NULL);
        errand_run(STEWARD, stop_subsystems, NULL);
    }
    if (framework.has_runners)
        runners_stop();
}

uint32_t framework_buffer_bytes(void)
{
    return framework.buffer_bytes;
}
