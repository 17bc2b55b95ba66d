/* Fuzzes what a guest can write in its memory, and its monitor in its journal. */
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "dpdk_app/transport/vhost/ring.h"
#include "tests/fuzz/stage.h"

enum guest_action {
    GUEST_SCRIBBLE, /* the body is an address, and what to write there */
    GUEST_KICK,
    GUEST_STEP, /* so that the next scribble may meet a request that has begun */
    GUEST_WAIT,
    GUEST_RECONNECT, /* an odd argument lets its ring stop in order; 2 has its tenant capped */
    GUEST_SPOIL_JOURNAL,
    GUEST_ACTION_COUNT,
};
enum {
    ENTRY_COUNT = 16,
    SLOT_BYTES = 32 * KIB,
    JOURNAL_BYTES = sizeof(struct ring_journal) + ENTRY_COUNT
};

/* Two slots that adjoin in the guest, and that the sanitizer keeps apart here. */
static struct guest_memory memory = {.slot_count = 2};
static struct ring_journal *journal;
static struct nvme_queue admin;
static struct block_disk disk;
static struct vhost_ring *ring;
static int kick_fd;

static void check_buffer(const struct backend_io *io)
{
    if (!io_moves_data(io) || !CONTAINER_OF(io, struct request, io)->in_region)
        return;
    for (unsigned i = 0; i < memory.slot_count; i++) {
        uintptr_t offset = (uintptr_t)io->buffer - (uintptr_t)memory.slots[i].start;
        if (offset <= SLOT_BYTES && io->bytes <= SLOT_BYTES - offset &&
            io->bytes % world.block_bytes == 0)
            return;
    }
    finding("a command's data is not whole blocks of its guest's memory");
}

static void ended(struct vhost_ring *which)
{
    (void)which;
    ring = NULL;
}

static void end_ring(bool in_order)
{
    if (ring && in_order) {
        ring->is_stopping = true;
        (void)eventfd_write(kick_fd, 1);
    } else if (ring) {
        io_queue_cancel(&ring->queue.io);
    }
    for (unsigned waits = 0; ring; waits++) {
        if (waits == 10000)
            finding("a ring does not end");
        stage_wait(10);
    }
}

static void start_ring(void)
{
    static const uint64_t addresses[] = {0, 0x100, 0x200};
    if (!(ring = ring_create()))
        finding("there is no memory for a ring");
    ring->virtqueue =
        (struct virtqueue){.memory = &memory, .journal = journal, .size = ENTRY_COUNT};
    ring->queue.qid = 1;
    ring->queue.controller = admin.controller;
    ring->disk = &disk;
    ring->socket_fd = ring->call_fd = -1;
    ring->kick_fd = kick_fd;
    ring->ended = ended;
    if (!virtqueue_start(&ring->virtqueue, addresses) ||
        !controller_add_queue(admin.controller, &ring->queue))
        finding("a ring cannot start");
    io_queue_go_home(&ring->queue.io);
}

static void scribble(struct script body)
{
    uint16_t address;
    script_take(&body, &address, sizeof(address));
    struct iovec place = guest_memory_at(&memory, address, script_bytes(body));
    script_take(&body, place.iov_base, place.iov_len);
}

static void play(struct step step)
{
    switch (step.action % GUEST_ACTION_COUNT) {
    case GUEST_SCRIBBLE:
        scribble(step.body);
        break;
    case GUEST_KICK:
        (void)eventfd_write(kick_fd, 1);
        stage_run();
        break;
    case GUEST_STEP:
        world_step_calmly();
        break;
    case GUEST_WAIT:
        stage_wait(step.argument);
        break;
    case GUEST_RECONNECT:
        end_ring(step.argument & 1);
        budget_set(&admin.controller->tenant->budget, (struct caps){step.argument & 2 ? 1000 : 0},
                   world.now_ns);
        start_ring();
        break;
    default:
        script_take(&step.body, journal, JOURNAL_BYTES);
    }
}

static bool never_hangs_up(const struct io_queue *queue)
{
    (void)queue;
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    static const struct transport_ops admin_ops = {.hung_up = never_hangs_up};
    struct script script = {bytes, bytes + length};
    stage_open(&script);
    disk_observer.moving = check_buffer;
    for (uint64_t i = 0; i < memory.slot_count; i++)
        memory.slots[i] =
            (struct memory_slot){i * SLOT_BYTES, i * SLOT_BYTES, SLOT_BYTES,
                                 memset(aligned_alloc(NVME_PAGE_BYTES, SLOT_BYTES), 0, SLOT_BYTES)};
    journal = calloc(1, JOURNAL_BYTES);
    kick_fd = eventfd(0, EFD_CLOEXEC);
    struct tenant *tenant = world_add_host("nqn.sim:guest", LANE_THROUGHPUT);
    admin = (struct nvme_queue){.io = {.ops = &admin_ops, .home = CONTROL_CORE}};
    admin.controller =
        controller_create(world.subsystem, tenant, &admin, &(struct nvme_connect_data){0});
    disk = block_disk_of(namespace_of_volume(world.volume), tenant);
    start_ring();
    for (struct step step; script_next(&script, &step);)
        play(step);
    end_ring(false);
    queue_release(&admin);
    close(kick_fd);
    free(journal);
    for (unsigned i = 0; i < memory.slot_count; i++)
        free(memory.slots[i].start);
    world_destroy();
    return 0;
}
