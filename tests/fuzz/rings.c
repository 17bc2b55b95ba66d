/* Fuzzes what a local client, or a VM, can write in its region. */
#include <string.h>
#include <sys/eventfd.h>

#include "tests/fuzz/region.h"
#include "tests/fuzz/stage.h"

enum ring_action {
    RING_POST,     /* the body is a command; the argument its ring, and above that its repeats */
    RING_SCRIBBLE, /* the body is an offset, and what to write there */
    RING_DOORBELL,
    RING_STEP, /* so that the next scribble may meet a command that has begun */
    RING_WAIT,
    RING_ASK, /* as a VM, for a session on the argument's path */
    RING_REOPEN,
    RING_ACTION_COUNT,
};
/* RING_REOPEN's argument. */
enum { CLIENT_IS_VM = 1, CLIENT_IS_URGENT = 2, CLIENT_IS_CAPPED = 4 };

static struct client_region region;
static uint32_t submitted[LANE_COUNT];
static struct tenant *tenants[LANE_COUNT];

static void reopen(uint8_t kind)
{
    client_region_close(&region);
    stage_settle();
    struct tenant *tenant = tenants[kind & CLIENT_IS_URGENT ? LANE_LATENCY : LANE_THROUGHPUT];
    budget_set(&tenant->budget, (struct caps){kind & CLIENT_IS_CAPPED ? 1000 : 0}, world.now_ns);
    bool for_vm = kind & CLIENT_IS_VM;
    client_region_grant(&region, tenant, 1U << LOCAL_DIRECT | for_vm << LOCAL_SHARED, for_vm);
    memset(submitted, 0, sizeof(submitted));
}

static void post(struct step step)
{
    enum lane lane = step.argument % LANE_COUNT;
    struct nvme_command command;
    script_take(&step.body, &command, sizeof(command));
    for (unsigned i = 0; i <= step.argument / LANE_COUNT; i++) {
        union ring_command *slot =
            &region.header->rings[lane].commands[submitted[lane] % RING_ENTRIES];
        slot->command = command;
        slot->sequence = ++submitted[lane];
    }
}

static void scribble(struct script body)
{
    uint32_t offset;
    script_take(&body, &offset, sizeof(offset));
    offset %= REGION_BYTES;
    script_take(&body, (uint8_t *)region.header + offset,
                MIN(script_bytes(body), REGION_BYTES - offset));
}

static void ask(uint8_t path)
{
    region.header->session.asked = (region.header->session.asked | VM_PATH_MASK) + 1 + path;
    memset(submitted, 0, sizeof(submitted));
    stage_wait(4);
}

static void play(struct step step)
{
    switch (step.action % RING_ACTION_COUNT) {
    case RING_POST:
        post(step);
        break;
    case RING_SCRIBBLE:
        scribble(step.body);
        break;
    case RING_DOORBELL:
        (void)eventfd_write(region.granted[GRANT_DOORBELL], 1);
        stage_run();
        break;
    case RING_STEP:
        world_step_calmly();
        break;
    case RING_WAIT:
        stage_wait(step.argument);
        break;
    case RING_ASK:
        ask(step.argument);
        break;
    default:
        reopen(step.argument);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    struct script script = {bytes, bytes + length};
    stage_open(&script);
    tenants[LANE_LATENCY] = world_add_host("nqn.sim:urgent", LANE_LATENCY);
    tenants[LANE_THROUGHPUT] = world_add_host("nqn.sim:plain", LANE_THROUGHPUT);
    reopen(0);
    for (struct step step; script_next(&script, &step);)
        play(step);
    client_region_close(&region);
    stage_settle();
    world_destroy();
    return 0;
}
