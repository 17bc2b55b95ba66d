/* laneway-target: starts empty, and is configured over its RPC socket. */
#include <errno.h>
#include <getopt.h>
#include <rte_eal.h>
#include <rte_launch.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "dpdk_app/app/stopping.h"
#include "dpdk_app/app/target.h"
#include "dpdk_app/control/rpc.h"
#include "dpdk_app/nvme/connection_quota.h"
#include "dpdk_app/runtime/core.h"
#include "dpdk_app/runtime/descriptors.h"
#include "dpdk_app/runtime/log.h"
#include "dpdk_app/transport/tcp/kept_sockets.h"
#include "dpdk_app/transport/tcp/listener.h"
#include "ports/eal.h"

enum { EXIT_UNFLUSHED = 3 }; /* `laneway serve` knows it */

static const char usage[] =
    "usage: laneway-target --rpc-socket PATH --core CPU [--core CPU]... [--exit-with-parent]\n"
    "                      [--hugepages] [--pci ADDRESS]... [--listener-fd FD]... [--rehearse]\n"
    "`laneway serve` runs this for you. Hosts are accepted after the laneway_start RPC.\n";

struct options {
    const char *rpc_path;
    int cpus[MAX_DATA_CORES];
    struct eal_options eal;
};

static bool add_cpu(struct options *options, const char *text)
{
    char *end;
    long cpu = strtol(text, &end, 10);
    if (end == text || *end || cpu < 0 || cpu >= CPU_SETSIZE ||
        options->eal.cpu_count == MAX_DATA_CORES)
        return false;
    options->cpus[options->eal.cpu_count++] = (int)cpu;
    return true;
}

static bool parse_options(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {
        {"rpc-socket", required_argument, NULL, 'r'}, {"core", required_argument, NULL, 'c'},
        {"exit-with-parent", no_argument, NULL, 'p'}, {"hugepages", no_argument, NULL, 'h'},
        {"pci", required_argument, NULL, 'd'},        {"listener-fd", required_argument, NULL, 'l'},
        {"rehearse", no_argument, NULL, 'n'},         {0}};
    int option;
    while ((option = getopt_long(argc, argv, "", known, NULL)) != -1) {
        if (option == 'r')
            options->rpc_path = optarg;
        else if (option == 'p')
            (void)prctl(PR_SET_PDEATHSIG, SIGTERM);
        else if (option == 'n')
            rpc_is_rehearsal = true;
        else if (option == 'l')
            kept_sockets_inherit((int)strtol(optarg, NULL, 10));
        else if (option == 'h')
            options->eal.hugepages = true;
        else if (option == 'd' && options->eal.pci_count < MAX_PCI_DEVICES)
            options->eal.pci_addresses[options->eal.pci_count++] = optarg;
        else if (option != 'c' || !add_cpu(options, optarg))
            return false;
    }
    return optind == argc && options->rpc_path && options->eal.cpu_count;
}

/* Before any thread starts, so that all inherit the mask. Returns the stop signals' descriptor. */
static int prepare_process(void)
{
    descriptors_prepare();
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGHUP, SIG_IGN); /* it asks `laneway serve` to reload */
    (void)signal(SIGXFSZ, SIG_IGN);
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    return signalfd(-1, &stops, SFD_CLOEXEC);
}

static void stop_requested(struct watcher *watcher, uint32_t events)
{
    (void)watcher;
    (void)events;
    core_stop(CONTROL_CORE);
}

static int run_data_core(void *core)
{
    core_run(core);
    return 0;
}

int main(int argc, char **argv)
{
    int stop_fd = prepare_process();
    struct options options = {.eal.cpus = options.cpus};
    if (!parse_options(argc, argv, &options)) {
        (void)fputs(usage, stderr);
        return 2;
    }
    struct failure why = {-EMFILE, "cannot watch for signals"};
    struct watcher stop_watcher = {stop_requested};
    if (!eal_start(&options.eal, &why) ||
        !target_create(options.cpus, options.eal.cpu_count, &why) ||
        !core_watch(CONTROL_CORE, stop_fd, EPOLLIN, &stop_watcher) ||
        !rpc_server_open(options.rpc_path, &why)) {
        (void)fprintf(stderr, "laneway: %s\n", why.text);
        return 1;
    }
    if (rpc_is_rehearsal)
        listeners_only_pretend();
    else if (quota_capacity() < MAX_CONNECTIONS / 4)
        log_line("the limit on open files allows %u connections, not %d; raise it to 65536",
                 quota_capacity(), MAX_CONNECTIONS);

    for (unsigned i = 1; i < core_count; i++)
        rte_eal_remote_launch(run_data_core, cores[i], i);
    core_run(CONTROL_CORE);

    core_unwatch(CONTROL_CORE, stop_fd);
    rpc_server_close();
    enum stop_outcome outcome = target_stop_serving();
    if (outcome == STOPPED_STUCK) {
        /* Linux keeps us until the disk answers. Only local clients need to wait for that. */
        descriptors_close_all_but_local();
        _exit(EXIT_UNFLUSHED);
    }
    for (unsigned i = 1; i < core_count; i++)
        core_stop(cores[i]);
    rte_eal_mp_wait_lcore();
    target_destroy();
    rte_eal_cleanup();
    return outcome == STOPPED_CLEANLY ? 0 : EXIT_UNFLUSHED;
}
