/*
 * The program behind `laneway attach` and `laneway detach`. A keeper makes the device, and starts
 * its server again whenever that is killed. Neither keeps a file: the device's link names its
 * volume, and the kernel has the rest.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include "initiator/tools/block/server.h"
#include "initiator/tools/tool.h"

#define LINK_FOLDER "/dev/disk/by-id"
#define DISK_PREFIX "../../ublkb"

enum { EXIT_NOT_CONNECTED = 1 /* as from `die` */, EXIT_GAVE_UP };
/* If a killed server had every tag, the kernel notices only when a request has waited for 30 s. */
enum { QUIESCE_PATIENCE_S = 90, RETRY_PAUSE_US = 100 * 1000 };

struct keeper {
    json_t *connection;
    json_int_t patience_s; /* for the target, when a new server cannot connect */
    struct laneway_info volume;
    uuid_t session_id;
    char link[UBLK_PATH_BYTES];
    struct ublk device;
    bool is_started; /* so a server has to recover it */
};

/* ---- The device's name ---- */

static void name_by_uuid(struct keeper *keeper, const uuid_t uuid)
{
    char text[UUID_STR_LEN];
    uuid_unparse_lower(uuid, text);
    (void)snprintf(keeper->link, sizeof(keeper->link), LINK_FOLDER "/laneway-%s", text);
    memcpy(&keeper->device.tag, uuid, sizeof(keeper->device.tag));
}

/* Of the device that its link leads to; UBLK_S_DEV_DEAD if there is none. */
static unsigned follow_link(struct keeper *keeper)
{
    char place[UBLK_PATH_BYTES] = "";
    struct ublksrv_ctrl_dev_info info;
    keeper->device.id = UINT32_MAX;
    if (readlink(keeper->link, place, sizeof(place) - 1) < 0 ||
        strncmp(place, DISK_PREFIX, strlen(DISK_PREFIX)) != 0)
        return UBLK_S_DEV_DEAD;
    keeper->device.id = strtoul(place + strlen(DISK_PREFIX), NULL, 10);
    return ublk_get_info(&keeper->device, &info) == 0 ? info.state : UBLK_S_DEV_DEAD;
}

static void make_device(struct keeper *keeper)
{
    char place[UBLK_PATH_BYTES];
    int error = ublk_add(&keeper->device, &keeper->volume);
    if (error)
        die("cannot make a ublk device: %s; that needs Linux 6.4 or later, and io_uring",
            strerror(-error));
    (void)snprintf(place, sizeof(place), DISK_PREFIX "%u", keeper->device.id);
    (void)mkdir("/dev/disk", 0755);
    (void)mkdir(LINK_FOLDER, 0755);
    (void)unlink(keeper->link);
    if (symlink(place, keeper->link) != 0) {
        error = errno;
        (void)ublk_command(&keeper->device, UBLK_CMD_DEL_DEV, 0);
        die("cannot make %s: %s", keeper->link, strerror(error));
    }
}

/* The deletion waits until nothing has the device open. */
static int remove_device(const struct keeper *keeper, int open_fd)
{
    (void)unlink(keeper->link);
    int error = ublk_command(&keeper->device, UBLK_CMD_STOP_DEV, 0);
    if (open_fd >= 0)
        close(open_fd);
    return ublk_command(&keeper->device, UBLK_CMD_DEL_DEV, 0) ?: error;
}

/* ---- The server ---- */

/* It ends the process if the device has gone, or has another server. */
static void begin_recovery(const struct ublk *device)
{
    struct ublksrv_ctrl_dev_info info;
    for (uint64_t end_ns = monotonic_ns() + QUIESCE_PATIENCE_S * NS_PER_SECOND;;
         usleep(RETRY_PAUSE_US)) {
        if (ublk_get_info(device, &info) != 0 || info.state == UBLK_S_DEV_DEAD)
            _exit(EXIT_SUCCESS);
        if (ublk_command(device, UBLK_CMD_START_USER_RECOVERY, 0) == 0)
            return;
        if (monotonic_ns() > end_ns && info.state == UBLK_S_DEV_LIVE)
            _exit(EXIT_SUCCESS);
        if (monotonic_ns() > end_ns) /* a server was killed after it had begun this */
            return;
    }
}

static noreturn void run_server(const struct keeper *keeper, int ready_fd)
{
    (void)prctl(PR_SET_NAME, "laneway-server");
    /* To free memory, the kernel may be waiting for this very device. */
    (void)prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
    struct laneway_info volume;
    struct laneway *session = open_session_with(
        keeper->connection,
        (struct laneway_options){.queue_depth = UBLK_DEPTH, .session_id = keeper->session_id},
        &volume);
    (void)dup2(STDOUT_FILENO, STDERR_FILENO); /* or a pipe that the command was given stays open */
    const char *problem = "its URL now leads to another volume";
    if (uuid_compare(volume.uuid, keeper->volume.uuid) == 0 &&
        volume.block_bytes == keeper->volume.block_bytes) {
        if (keeper->is_started)
            begin_recovery(&keeper->device);
        problem = serve_device(&keeper->device, session, ready_fd);
    }
    if (problem)
        syslog(LOG_ERR, "%s: %s", keeper->link, problem);
    laneway_close(session);
    _exit(problem ? EXIT_GAVE_UP : EXIT_SUCCESS);
}

/* Returns its process, which may have ended. `is_serving` says whether it has got that far. */
static pid_t start_server(struct keeper *keeper, bool *is_serving)
{
    int ready[2];
    char byte;
    pid_t server = pipe(ready) == 0 ? fork() : -1;
    if (server < 0)
        die("cannot start the device's server: %s", strerror(errno));
    if (server == 0) {
        close(STDOUT_FILENO); /* the command reads it to its end */
        (void)open("/dev/null", O_WRONLY);
        run_server(keeper, ready[1]);
    }
    close(ready[1]);
    unsigned command = keeper->is_started ? UBLK_CMD_END_USER_RECOVERY : UBLK_CMD_START_DEV;
    *is_serving =
        read(ready[0], &byte, 1) == 1 && ublk_command(&keeper->device, command, server) == 0;
    keeper->is_started |= *is_serving;
    close(ready[0]);
    return server;
}

/* ---- The keeper ---- */

static void keep(struct keeper *keeper, pid_t server)
{
    bool is_serving = true;
    for (uint64_t lost_ns = 0;; server = start_server(keeper, &is_serving)) {
        int status = 0;
        (void)waitpid(server, &status, 0);
        struct ublksrv_ctrl_dev_info info;
        if (status == 0 || ublk_get_info(&keeper->device, &info) != 0)
            return;
        lost_ns = is_serving ? monotonic_ns() : lost_ns;
        if ((WIFEXITED(status) && WEXITSTATUS(status) == EXIT_GAVE_UP) ||
            monotonic_ns() > lost_ns + keeper->patience_s * NS_PER_SECOND) {
            syslog(LOG_ERR, "%s: its volume cannot be reached, so the device is removed",
                   keeper->link);
            (void)remove_device(keeper, -1);
            return;
        }
        if (is_serving)
            syslog(LOG_WARNING, "%s: its server has died, and another starts", keeper->link);
        else
            usleep(5 * RETRY_PAUSE_US);
    }
}

/* The same for each server until this machine restarts, so that the target fences the last. */
static void name_session(struct keeper *keeper)
{
    char boot_id[UUID_STR_LEN] = "";
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, boot_id, sizeof(boot_id)) <= 0)
        die("cannot read this machine's boot identifier: %s", strerror(errno));
    close(fd);
    uuid_generate_sha1(keeper->session_id, keeper->volume.uuid, boot_id, sizeof(boot_id));
}

static void take_up(struct keeper *keeper, json_t *report)
{
    unsigned state = follow_link(keeper);
    pid_t server = 0;
    bool is_serving = state == UBLK_S_DEV_LIVE;
    if (!(keeper->is_started = state != UBLK_S_DEV_DEAD))
        make_device(keeper);
    if (!is_serving)
        server = start_server(keeper, &is_serving);
    if (!is_serving) {
        (void)kill(server, SIGKILL);
        if (!keeper->is_started)
            (void)remove_device(keeper, -1);
        die("cannot serve the device; the system's log may say why");
    }
    json_object_set_new(report, "link", json_string(keeper->link));
    json_object_set_new(report, "device", json_sprintf("/dev/ublkb%u", keeper->device.id));
    print_json(report);
    (void)dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
    (void)dup2(STDOUT_FILENO, STDERR_FILENO);
    if (server)
        keep(keeper, server);
}

static void attach(json_t *job)
{
    struct keeper keeper = {0};
    unpack(job, "{so sI}", "connection", &keeper.connection, "patience_s", &keeper.patience_s);
    struct laneway *session = open_session(keeper.connection, 1, 0, &keeper.volume);
    json_t *report =
        json_pack("{ss ss ss}", "nqn", keeper.volume.subsystem_nqn, "path", keeper.volume.path,
                  "fallback_reason", keeper.volume.fallback_reason);
    laneway_close(session);
    int error = ublk_open(&keeper.device);
    if (error == -ENOENT) {
        print_json(report);
        return;
    }
    if (error)
        die("cannot open /dev/ublk-control: %s; run this as root", strerror(-error));
    if (uuid_is_null(keeper.volume.uuid))
        die("that volume has no UUID, by which its device would be named and known again");
    name_by_uuid(&keeper, keeper.volume.uuid);
    name_session(&keeper);
    take_up(&keeper, report);
}

static void detach(const char *uuid_text)
{
    struct keeper keeper = {0};
    uuid_t uuid;
    if (uuid_parse(uuid_text, uuid) != 0)
        die("%s is no UUID", uuid_text);
    name_by_uuid(&keeper, uuid);
    int error = ublk_open(&keeper.device), fd = -1;
    if (error)
        die("cannot open /dev/ublk-control: %s", strerror(-error));
    unsigned state = follow_link(&keeper);
    if (state == UBLK_S_DEV_DEAD) {
        (void)unlink(keeper.link);
        return;
    }
    /* Nothing can mount it while we have it like this. */
    if ((fd = open(keeper.link, O_RDONLY | O_EXCL | O_CLOEXEC)) < 0)
        die("%s: %s", keeper.link,
            errno == EBUSY ? "it is mounted, or otherwise in use; unmount it first"
                           : strerror(errno));
    if (state == UBLK_S_DEV_LIVE && fsync(fd) != 0)
        die("cannot flush %s: %s; its last writes may be lost, and it stays attached", keeper.link,
            strerror(errno));
    if ((error = remove_device(&keeper, fd)))
        die("cannot remove %s: %s", keeper.link, strerror(-error));
}

int main(int argc, char **argv)
{
    json_t *job = argc == 3 && strcmp(argv[1], "attach") == 0 ? json_loads(argv[2], 0, NULL) : NULL;
    openlog("laneway", LOG_PID, LOG_DAEMON);
    if (job)
        attach(job);
    else if (argc == 3 && strcmp(argv[1], "detach") == 0)
        detach(argv[2]);
    else
        die("this program is run by `laneway attach` and `laneway detach`");
    json_decref(job);
    return 0;
}
