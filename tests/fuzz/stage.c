#include "tests/fuzz/stage.h"

#include <ftw.h>
#include <rte_log.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "dpdk_app/control/operation.h"
#include "dpdk_app/transport/shm/grant.h"
#include "ports/eal.h"

enum { SHAPE_DEVICE = 1, SHAPE_LARGE_BLOCKS = 2, SHAPE_TWO_CORES = 4, SHAPE_ENGINE = 8 };
enum { SHAPE_DISK_ERRORS = 16, MAX_RUN_STEPS = 200, MAX_SETTLE_STEPS = 20000, MAX_EVENTS = 16 };
/* Later than the real clock, which a few parts read: so no input's course depends on that. */
#define START_NS (UINT64_C(1) << 58)

static bool moved_data;
static char folder[PATH_MAX / 2];
static struct list handshakes = {&handshakes, &handshakes};

const char *stage_path(const char *name)
{
    static char path[PATH_MAX];
    (void)snprintf(path, sizeof(path), "%s/%s", folder, name);
    return path;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    (void)nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static void start_dpdk_once(void)
{
    static bool started;
    struct failure why;
    if (started)
        return;
    started = true;
    (void)snprintf(folder, sizeof(folder), "%s/laneway-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    if (!mkdtemp(folder) || atexit(remove_folder) || setenv("RUNTIME_DIRECTORY", folder, true))
        finding("no folder can be made in TMPDIR");
    if (!eal_start(&(struct eal_options){0}, &why))
        finding(why.text);
    rte_log_set_global_level(RTE_LOG_ERR);
}

/* ASan knows nothing of a region's bounds. */
static void check_buffer(const struct backend_io *io)
{
    if (io->operation != IO_READ && io->operation != IO_WRITE)
        return;
    moved_data = true;
    const struct request *request = CONTAINER_OF(io, struct request, io);
    if (!request->in_region)
        return;
    const struct region_view *region = request->queue->region;
    uintptr_t offset = (uintptr_t)io->buffer - (uintptr_t)region->header;
    if (offset < REGION_DATA_OFFSET || offset > region->bytes || io->bytes > region->bytes - offset)
        finding("a command's data lies outside its region");
}

void stage_open(struct script *script)
{
    start_dpdk_once();
    world.aborts = true;
    moved_data = false;
    struct step step = {0};
    script_next(script, &step);
    uint8_t shape = step.action;
    uint64_t last_ns = world.now_ns;
    world_create(step.argument, 0,
                 (struct world_shape){
                     shape & SHAPE_TWO_CORES ? 2 : 1, shape & SHAPE_LARGE_BLOCKS ? 4096 : 512,
                     shape & SHAPE_DEVICE ? &sim_device_driver : &sim_memory_driver,
                     shape & SHAPE_ENGINE ? ENGINE_OUTSIDE : ENGINE_INSIDE});
    world.disk_error_odds = shape & SHAPE_DISK_ERRORS ? 3 : 0;
    disk_observer.moving = check_buffer;
    /* Some of the target's timers outlive it, so time never runs back. */
    world.now_ns = MAX(START_NS, last_ns + NS_PER_SECOND);
    world_step_calmly();
}

/* The target's own line rests by the real clock, which no input could replay. */
WRAPPED(handshakes_enqueue);
void __wrap_handshakes_enqueue(struct handshake_step *step, const char *peer, const char *host_nqn)
{
    (void)peer;
    (void)host_nqn;
    if (!list_linked(&step->link))
        list_append(&handshakes, &step->link);
}

/* Nor could it replay another thread's timing. */
WRAPPED(background_start);

void __wrap_background_start(struct background_job *job)
{
    job->run(job);
    job->done(job);
}

static bool step_target(void)
{
    struct handshake_step *step = LIST_FRONT(&handshakes, struct handshake_step, link);
    if (step) {
        list_remove(&step->link);
        step->run(step);
    }
    return world_step_calmly() || step || !list_empty(&handshakes);
}

static bool step_with_descriptors(void)
{
    bool heard = false;
    for (unsigned i = 0; i < core_count; i++) {
        struct epoll_event events[MAX_EVENTS];
        int count = epoll_wait(cores[i]->epoll_fd, events, MAX_EVENTS, 0);
        for (int each = 0; each < count; each++) {
            struct watcher *watcher = events[each].data.ptr;
            watcher->ready(watcher, events[each].events);
            heard = true;
        }
    }
    return step_target() || heard;
}

void stage_run(void)
{
    for (unsigned steps = 0; steps < MAX_RUN_STEPS && step_with_descriptors(); steps++) {
        while (++steps < MAX_RUN_STEPS && step_target())
            continue;
    }
}

bool stage_moved_data(void)
{
    return moved_data;
}

void stage_wait(uint8_t square_root_of_ms)
{
    world.now_ns += NS_PER_MS * square_root_of_ms * square_root_of_ms;
    stage_run();
}

void stage_settle(void)
{
    for (unsigned steps = 0;
         step_with_descriptors() || connections_count() || grants_count() || operations_pending();
         steps++) {
        if (steps == MAX_SETTLE_STEPS)
            finding("the target keeps something of a host that has gone");
        world.now_ns += 100 * NS_PER_MS;
    }
}
