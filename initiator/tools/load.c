/*
 * laneway-load < JOB: the load generator behind `laneway perf`, the demo and the benchmark. A job
 * is threads, each driving clients, each with workloads. It prints progress and results as JSON
 * lines.
 */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "initiator/tools/arrival.h"
#include "initiator/tools/workload.h"

/* A thread that also drives a depth-1 client keeps the others' turns this short. */
#define SHARED_SLICE_BYTES (64 * KIB)
#define GIVE_WAY_AFTER_NS (40 * NS_PER_US)
#define SLEEP_AFTER_IDLE_NS NS_PER_MS
#define PROGRESS_INTERVAL_NS (200 * NS_PER_MS)
enum { COMPLETIONS_PER_REAP = 256 };

struct client {
    json_t *connection;
    struct laneway *session;
    struct laneway_info info;
    unsigned depth;
    bool writes, sleeps, paced;
    bool stamped; /* its latency is also taken from wire to wire */
    struct laneway_times times_before;
    size_t workload_count;
    struct workload *workloads;
};

struct driver {
    pthread_t thread;
    size_t client_count;
    struct client *clients;
};

/* All of the job's, in order. Drivers and clients point into these. */
static struct workload *workloads;
static struct client *clients;
static size_t workload_count, client_count;

static bool is_busy(const struct client *client)
{
    for (size_t i = 0; i < client->workload_count; i++) {
        if (client->workloads[i].in_flight || client->workloads[i].spare_count)
            return true;
    }
    return false;
}

static bool poll_client(struct client *client, int timeout_ms)
{
    for (size_t i = 0; client->paced && i < client->workload_count; i++) {
        if (workload_pace(&client->workloads[i], monotonic_ns()))
            laneway_submit(client->session);
    }
    const struct laneway_completion *completions[COMPLETIONS_PER_REAP];
    arrival_listen(client->stamped);
    int count = laneway_reap(client->session, completions, COMPLETIONS_PER_REAP,
                             client->sleeps ? -1 : timeout_ms);
    if (count <= 0)
        return false;
    uint64_t now_ns = monotonic_ns();
    for (int i = 0; i < count; i++)
        workload_complete(completions[i], arrival_ns() ?: now_ns, now_ns);
    laneway_submit(client->session);
    return true;
}

/* One round: the depth-1 clients are polled between every two others. */
static bool poll_clients(struct driver *driver)
{
    bool progressed = false, any_deep = false;
    for (size_t deep = 0; deep < driver->client_count; deep++) {
        bool is_deep = driver->clients[deep].depth > 1;
        any_deep |= is_deep;
        if (is_deep)
            progressed |= poll_client(&driver->clients[deep], 0);
        else if (any_deep || deep + 1 < driver->client_count)
            continue;
        for (size_t i = 0; i < driver->client_count; i++) {
            if (driver->clients[i].depth == 1)
                progressed |= poll_client(&driver->clients[i], 0);
        }
    }
    return progressed;
}

static void *drive(void *argument)
{
    struct driver *driver = argument;
    for (size_t i = 0; i < driver->client_count; i++) {
        struct client *client = &driver->clients[i];
        for (size_t j = 0; j < client->workload_count; j++)
            workload_start(&client->workloads[j], monotonic_ns());
        laneway_submit(client->session);
    }
    uint64_t idle_since_ns = 0;
    for (size_t first_busy = 0; first_busy < driver->client_count;) {
        if (!is_busy(&driver->clients[first_busy])) {
            first_busy++;
        } else if (poll_clients(driver)) {
            idle_since_ns = 0;
        } else if (!idle_since_ns) {
            idle_since_ns = monotonic_ns();
        } else if (monotonic_ns() - idle_since_ns > SLEEP_AFTER_IDLE_NS) {
            /* The target may be waiting for this CPU. */
            if (driver->client_count == 1 && !driver->clients->paced)
                poll_client(driver->clients, -1);
            else
                sched_yield();
            idle_since_ns = 0;
        } else if (monotonic_ns() - idle_since_ns > GIVE_WAY_AFTER_NS) {
            sched_yield(); /* a disk's completions may wait for a kernel thread on this CPU */
        }
    }
    return NULL;
}

static void parse_client(struct client *client, json_t *description)
{
    json_t *list;
    unpack(description, "{so so}", "connection", &client->connection, "workloads", &list);
    client->sleeps =
        json_integer_value(json_object_get(client->connection, "without")) & LANEWAY_POLLING;
    client->workloads = &workloads[workload_count];
    client->workload_count = json_array_size(list);
    workload_count += client->workload_count;
    for (size_t i = 0; i < client->workload_count; i++) {
        workload_parse(&client->workloads[i], json_array_get(list, i));
        client->depth += (unsigned)client->workloads[i].depth;
        client->paced |= client->workloads[i].rate > 0;
        client->writes |= client->workloads[i].read_percent < 100;
    }
}

static void connect_driver(struct driver *driver, json_t *list, bool force)
{
    driver->clients = &clients[client_count];
    driver->client_count = json_array_size(list);
    client_count += driver->client_count;
    bool has_shallow = false;
    for (size_t i = 0; i < driver->client_count; i++) {
        parse_client(&driver->clients[i], json_array_get(list, i));
        has_shallow |= driver->clients[i].depth == 1;
    }
    for (size_t i = 0; i < driver->client_count; i++) {
        struct client *client = &driver->clients[i];
        unsigned slice_bytes = has_shallow && client->depth > 1 ? SHARED_SLICE_BYTES : 0;
        client->stamped = client->depth == 1 && client->workloads->wire_to_wire;
        client->session =
            open_session(client->connection, client->depth, slice_bytes, &client->info);
        for (size_t j = 0; j < client->workload_count; j++)
            workload_prepare(&client->workloads[j], client->session, &client->info);
        if (client->writes && client->info.read_only)
            die("%s is read-only", client->info.subsystem_nqn);
        if (client->writes && !force)
            refuse_if_formatted(client->session, &client->info);
        client->times_before.size = sizeof(client->times_before);
        (void)laneway_get_times(client->session, &client->times_before);
    }
}

static void raise_file_limit(json_t *threads)
{
    size_t all_clients = 0, all_workloads = 0, i, j;
    json_t *thread, *client;
    json_array_foreach (threads, i, thread) {
        json_array_foreach (thread, j, client) {
            all_clients++;
            all_workloads += json_array_size(json_object_get(client, "workloads"));
        }
    }
    if (!all_workloads)
        die("the job has no workload");
    clients = allocate(all_clients, sizeof(*clients));
    workloads = allocate(all_workloads, sizeof(*workloads));
}

static void await_driver(const struct driver *driver, bool progress, uint64_t start_ns)
{
    while (progress && pthread_tryjoin_np(driver->thread, NULL) != 0) {
        usleep(PROGRESS_INTERVAL_NS / NS_PER_US);
        json_t *counts = json_object();
        for (size_t i = 0; i < workload_count; i++)
            json_object_set_new(counts, workloads[i].name,
                                json_integer((json_int_t)workloads[i].progress_ios));
        print_json(json_pack("{sf so}", "elapsed_s", (double)(monotonic_ns() - start_ns) / 1e9,
                             "ios", counts));
    }
    if (!progress)
        pthread_join(driver->thread, NULL);
}

static double measured_seconds(const struct workload *workload)
{
    uint64_t end_ns = workload->once ? workload->last_measured_ns : workload->measure_until_ns;
    return (double)(MAX(end_ns, workload->measure_from_ns + 1) - workload->measure_from_ns) / 1e9;
}

/* Means for each command, if the target says. */
static json_t *report_target_times(void)
{
    double count = 0, queue_ns = 0, device_ns = 0;
    for (size_t i = 0; i < client_count; i++) {
        struct laneway_times now = {sizeof(now)}, before = clients[i].times_before;
        if (clients[i].info.reconnects || laneway_get_times(clients[i].session, &now) < 0)
            return json_null();
        count += (double)(now.commands - before.commands);
        queue_ns += (double)(now.queue_ns - before.queue_ns);
        device_ns += (double)(now.device_ns - before.device_ns);
    }
    return json_pack("{sf sf}", "queue_us", queue_ns / MAX(count, 1) / 1e3, "device_us",
                     device_ns / MAX(count, 1) / 1e3);
}

static void print_results(void)
{
    static struct tally total;
    double seconds = 0;
    json_t *each = json_object();
    for (size_t i = 0; i < workload_count; i++) {
        tally_merge(&total, &workloads[i].tally);
        seconds = MAX(seconds, measured_seconds(&workloads[i]));
        json_object_set_new(each, workloads[i].name,
                            tally_report(&workloads[i].tally, measured_seconds(&workloads[i])));
    }
    json_int_t reconnects = 0;
    for (size_t i = 0; i < client_count; i++) {
        (void)laneway_get_info(clients[i].session, &clients[i].info);
        reconnects += (json_int_t)clients[i].info.reconnects;
    }
    print_json(json_pack("{so so ss ss sb so sI}", "total", tally_report(&total, seconds),
                         "workloads", each, "path", clients[0].info.path, "fallback_reason",
                         clients[0].info.fallback_reason, "extension", clients[0].info.tenant != 0,
                         "target_times", report_target_times(), "reconnects", reconnects));
}

int main(void)
{
    json_t *job = json_loadf(stdin, 0, NULL), *threads, *idle;
    if (!job)
        die("this program is run by `laneway perf`");
    /* A load that outlived its caller would go on writing. */
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
#ifdef LOAD_ON_PORT
    transport_start(json_object_get(job, "port"));
    json_object_del(job, "port");
#endif
    double runtime_s, warmup_s;
    int force, progress;
    unpack(job, "{so so sF sF sb sb}", "threads", &threads, "idle", &idle, "runtime_s", &runtime_s,
           "warmup_s", &warmup_s, "force", &force, "progress", &progress);
    raise_file_limit(threads);
    /* These stay connected and silent until the process ends. */
    for (size_t i = 0; i < json_array_size(idle); i++)
        open_session(json_array_get(idle, i), 0, 0, &(struct laneway_info){0});
    size_t driver_count = json_array_size(threads);
    struct driver *drivers = allocate(driver_count, sizeof(*drivers));
    for (size_t i = 0; i < driver_count; i++)
        connect_driver(&drivers[i], json_array_get(threads, i), force);

    uint64_t start_ns = monotonic_ns();
    for (size_t i = 0; i < workload_count; i++) {
        workloads[i].measure_from_ns = start_ns + (uint64_t)(warmup_s * 1e9);
        workloads[i].measure_until_ns =
            workloads[i].once ? UINT64_MAX : start_ns + (uint64_t)((warmup_s + runtime_s) * 1e9);
    }
    for (size_t i = 0; i < driver_count; i++) {
        if (pthread_create(&drivers[i].thread, NULL, drive, &drivers[i]) != 0)
            die("cannot start a thread for each job");
    }
    for (size_t i = 0; i < driver_count; i++)
        await_driver(&drivers[i], progress, start_ns);
    print_results();

    for (size_t i = 0; i < workload_count; i++)
        workload_destroy(&workloads[i]);
    for (size_t i = 0; i < client_count; i++)
        laneway_close(clients[i].session);
    free(drivers);
    json_decref(job);
    return 0;
}
