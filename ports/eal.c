#include "ports/eal.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <sched.h>
#include <stdlib.h>

/* Address space: only what tables, rings and ports use of it becomes memory. */
enum { HEAP_BASE_MIB = 1024, HEAP_PER_CORE_MIB = 64, FIXED_ARGUMENTS = 12 };

static cpu_set_t spare_cpus;

void eal_leave_polling_cpus(void)
{
    if (CPU_COUNT(&spare_cpus))
        (void)sched_setaffinity(0, sizeof(spare_cpus), &spare_cpus);
}

/* The control lcore may run wherever the process may. The caller frees the result. */
static char *describe_lcores(const cpu_set_t *allowed, const int *cpus, unsigned cpu_count)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    const char *separator = "0@(";
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, allowed)) {
            (void)fprintf(out, "%s%d", separator, cpu);
            separator = ",";
        }
    }
    (void)fputc(')', out);
    for (unsigned i = 0; i < cpu_count; i++)
        (void)fprintf(out, ",%u@%d", i + 1, cpus[i]);
    (void)fclose(out);
    return text;
}

bool eal_start(const struct eal_options *options, struct failure *why)
{
    const int *cpus = options->cpus;
    unsigned cpu_count = options->cpu_count;
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    (void)sched_getaffinity(0, sizeof(allowed), &allowed);
    spare_cpus = allowed;
    for (unsigned i = 0; i < cpu_count; i++)
        CPU_CLR(cpus[i], &spare_cpus);
    char *lcores = describe_lcores(&allowed, cpus, cpu_count);
    if (!lcores)
        return FAIL(why, -ENOMEM, "no memory to start DPDK");

    char heap_mib[16];
    (void)snprintf(heap_mib, sizeof(heap_mib), "%u", HEAP_BASE_MIB + HEAP_PER_CORE_MIB * cpu_count);
    const char *arguments[FIXED_ARGUMENTS + 2 * MAX_PCI_DEVICES] = {
        "laneway", "--no-telemetry", "--lcores", lcores, "--log-level=lib.*:error",
        /* Only a NIC's driver knows why it refuses, as ice does without its firmware package. */
        options->pci_count ? "--log-level=pmd.*:error" : "--log-level=pmd.*:critical"};
    int count = 0;
    while (arguments[count])
        count++;
    arguments[count++] = options->hugepages ? "--in-memory" : "--no-shconf";
    if (!options->hugepages) {
        arguments[count++] = "--no-huge";
        arguments[count++] = "-m";
        arguments[count++] = heap_mib;
    }
    if (!options->pci_count)
        arguments[count++] = "--no-pci";
    for (unsigned i = 0; i < options->pci_count; i++) {
        arguments[count++] = "--allow";
        arguments[count++] = options->pci_addresses[i];
    }
    /* libxdp's dispatcher pins programs, which would outlive a target that is killed. */
    (void)setenv("LIBXDP_SKIP_DISPATCHER", "1", 0);
    libbpf_set_print(NULL);
    rte_openlog_stream(stderr);
    int result = rte_eal_init(count, (char **)arguments);
    free(lcores);
    if (result < 0)
        return FAIL(why, -EINVAL, "DPDK did not start (are all the cores%s available?): %s",
                    options->pci_count || options->hugepages ? ", hugepages and NICs" : "",
                    rte_strerror(rte_errno));
    return true;
}
