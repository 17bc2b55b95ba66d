/*
 * takeovers FIRST_SEED COUNT [SABOTAGE]: three targets run the real succession for one image, on a
 * simulated Ceph. They die, freeze and are cut off, the cluster stalls, and operators hand over.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <stdnoreturn.h>
#include <string.h>
#include <ucontext.h>

#include "dpdk_app/backend/rbd/succession.h"
#include "initiator/tools/pattern.h"

#define TICK_NS (10 * NS_PER_MS)
#define SECONDS(count) ((uint64_t)(count)*NS_PER_SECOND)
enum { TARGET_COUNT = 3, MAX_CLIENTS = 4096, STACK_BYTES = 256 * KIB };

static enum { NONE, LONG_LEASE, NO_ACCUSAL, UNTROUBLED, SABOTAGE_COUNT } sabotage;
static const char *const sabotage_names[] = {"", "long-lease", "no-accusal", "untroubled"};

static struct {
    uint64_t seed, random_state, now_ns, stalled_until_ns, holder, last_id;
    bool is_sluggish; /* any call may take long */
    struct client {
        bool has_watch, is_accused, is_blocklisted;
        uint64_t renewed_ns;
    } clients[MAX_CLIENTS];
} world;
static struct {
    uint64_t takeovers, handovers, stalls, blocklistings, longest_takeover_ms;
} totals;

static struct target {
    struct succession succession;
    struct workload workload;
    ucontext_t context;
    bool is_dead, is_watching, is_serving, is_woken;
    uint64_t due_ns, frozen_until_ns, cut_until_ns, confirmed_ns, troubled_ns;
} targets[TARGET_COUNT];
static ucontext_t scheduler;

static uint64_t random_below(uint64_t limit)
{
    return scramble(++world.random_state) % limit;
}

static noreturn void violation(const char *what)
{
    printf("seed %" PRIu64 ": %s\n", world.seed, what);
    exit(1);
}

static struct target *target_of(struct succession *self)
{
    return CONTAINER_OF(self, struct target, succession);
}

static bool reaches_ceph(const struct target *target)
{
    return !target->is_dead &&
           world.now_ns >=
               MAX(world.stalled_until_ns, MAX(target->cut_until_ns, target->frozen_until_ns));
}

static bool has_lease(const struct target *target)
{
    return world.now_ns < target->confirmed_ns + (sabotage == LONG_LEASE ? 4 : 1) * LEASE_NS;
}

/* ---- Ceph ---- */

static void pause_for(struct target *target, uint64_t pause_ns)
{
    target->due_ns = world.now_ns + pause_ns;
    swapcontext(&target->context, &scheduler);
}

/* Returns when the call reaches Ceph. Its answer is on its way until the caller's next pause. */
static int call(struct succession *self)
{
    struct target *target = target_of(self);
    pause_for(target,
              random_below(world.is_sluggish && !random_below(6) ? 1200 * NS_PER_MS : 2 * TICK_NS));
    while (!reaches_ceph(target))
        pause_for(target, random_below(2 * NS_PER_SECOND));
    return world.clients[self->id].is_blocklisted ? -ESHUTDOWN : 0;
}

static int join(struct succession *self)
{
    struct target *target = target_of(self);
    target->is_serving = false;
    self->id = self->id ?: ++world.last_id;
    if (self->id == MAX_CLIENTS)
        violation("clients come and go without end");
    int error = call(self);
    if (error)
        return error;
    world.clients[self->id].has_watch = target->is_watching = true;
    world.clients[self->id].renewed_ns = target->confirmed_ns = world.now_ns;
    return call(self) ?: world.clients[self->id].is_accused && sabotage != NO_ACCUSAL ? -ESTALE : 0;
}

static void leave(struct succession *self)
{
    target_of(self)->is_serving = target_of(self)->is_watching = false;
    if (!call(self) && world.holder == self->id)
        world.holder = 0;
    world.clients[self->id].has_watch = false;
    self->id = 0;
}

static int call_roll(struct succession *self, uint64_t heir, struct roll *roll)
{
    int error = call(self);
    bool is_slow = false;
    roll->count = 0;
    for (uint64_t id = 1; !error && id <= world.last_id; id++) {
        if (!world.clients[id].has_watch || id == self->id)
            continue;
        struct peer *peer = &roll->peers[roll->count++];
        *peer = (struct peer){id, .is_silent = true};
        for (struct target *other = targets; other < targets + TARGET_COUNT; other++) {
            struct succession *its = &other->succession;
            if (its->id != id || !reaches_ceph(other))
                continue;
            *peer = (struct peer){
                id, other->workload.owned_count, false, its->declines, its->is_leaving, true};
            its->is_heir |= id == heir;
            other->is_woken |= id == heir;
        }
        is_slow |= peer->is_silent;
    }
    if (is_slow)
        pause_for(target_of(self), NS_PER_SECOND);
    return error;
}

static int find_holder(struct succession *self, struct holder *holder)
{
    int error = call(self);
    *holder = (struct holder){world.holder, true};
    return error;
}

static int accuse(struct succession *self, uint64_t id)
{
    int error = call(self);
    world.clients[id].is_accused |= !error;
    return error;
}

static int depose(struct succession *self, uint64_t id)
{
    int error = call(self);
    if (error || world.holder != id)
        return error;
    pause_for(target_of(self), random_below(NS_PER_SECOND)); /* the monitors agree */
    totals.blocklistings += !world.clients[id].is_blocklisted;
    world.clients[id].is_blocklisted = true;
    world.clients[id].has_watch = false;
    if (!(error = call(self)) && world.holder == id)
        world.holder = 0;
    return error;
}

static int take(struct succession *self)
{
    int error = call(self) ?: world.holder ? -EBUSY : 0;
    world.holder = error ? world.holder : self->id;
    return error;
}

static int release(struct succession *self)
{
    int error = call(self);
    world.holder = !error && world.holder == self->id ? 0 : world.holder;
    return error;
}

/* ---- A target ---- */

static int serve(struct succession *self)
{
    int error = call(self) ?: has_lease(target_of(self)) ? 0 : -EAGAIN;
    target_of(self)->is_serving = !error;
    return error;
}

static int stop_serving(struct succession *self)
{
    target_of(self)->is_serving = false;
    return call(self);
}

static uint64_t now_ns(struct succession *self)
{
    (void)self;
    return world.now_ns;
}

static bool is_watching(struct succession *self)
{
    return target_of(self)->is_watching;
}

static bool is_serving(struct succession *self)
{
    return target_of(self)->is_serving;
}

static uint64_t troubled_ns(struct succession *self)
{
    return sabotage == UNTROUBLED ? 0 : target_of(self)->troubled_ns;
}

static void rest(struct succession *self, uint64_t until_ns)
{
    struct target *target = target_of(self);
    while (!target->is_woken && world.now_ns < until_ns)
        pause_for(target, TICK_NS);
    target->is_woken = false;
}

static void keep(int index)
{
    for (struct succession *self = &targets[index].succession;;)
        rest(self, succession_step(self));
}

static void start(unsigned index)
{
    static const struct succession_ops ops = {
        now_ns, is_watching, troubled_ns, join,       leave, call_roll,    find_holder, accuse,
        depose, take,        release,     is_serving, serve, stop_serving, rest};
    static char stacks[TARGET_COUNT][STACK_BYTES];
    struct target *target = &targets[index];
    *target = (struct target){{&ops, &target->workload, world.seed}};
    getcontext(&target->context);
    target->context.uc_stack = (stack_t){stacks[index], .ss_size = STACK_BYTES};
    makecontext(&target->context, (void (*)(void))keep, 1, index);
}

/* What librados and the porter do, whatever the keeper is waiting for. */
static void mind_watch(struct target *target)
{
    struct client *client = &world.clients[target->succession.id];
    if (target->is_watching && reaches_ceph(target) &&
        world.now_ns >= target->confirmed_ns + WATCH_RENEWAL_NS) {
        if (client->has_watch)
            client->renewed_ns = target->confirmed_ns = world.now_ns;
        target->is_watching = client->has_watch;
        target->is_woken |= !client->has_watch;
    }
    if (target->confirmed_ns && !has_lease(target)) {
        target->troubled_ns = world.now_ns;
        target->is_woken |= target->is_serving;
        target->is_serving = false;
    }
}

/* ---- The world ---- */

static struct target *find_server(void)
{
    struct target *found = NULL;
    for (struct target *each = targets; each < targets + TARGET_COUNT; each++) {
        if (each->is_dead || !each->is_serving || !has_lease(each))
            continue;
        if (found)
            violation("two targets serve at once");
        found = each;
    }
    return found;
}

static struct target *tick(void)
{
    world.now_ns += TICK_NS;
    for (uint64_t id = 1; id <= world.last_id && world.now_ns >= world.stalled_until_ns; id++)
        world.clients[id].has_watch &=
            world.now_ns < world.clients[id].renewed_ns + SECONDS(WATCH_TIMEOUT_S);
    for (uint64_t i = 0, first = random_below(TARGET_COUNT); i < TARGET_COUNT; i++) {
        struct target *target = &targets[(first + i) % TARGET_COUNT];
        if (target->is_dead || world.now_ns < target->frozen_until_ns)
            continue;
        mind_watch(target);
        if (world.now_ns >= target->due_ns)
            swapcontext(&scheduler, &target->context);
    }
    return find_server();
}

static void run_for(uint64_t span_ns)
{
    for (uint64_t end_ns = world.now_ns + span_ns; world.now_ns < end_ns;)
        tick();
}

/* Mends everything, and returns the owner once all have forgotten their troubles. */
static struct target *settle(void)
{
    world.is_sluggish = false;
    world.stalled_until_ns = 0;
    for (unsigned i = 0; i < TARGET_COUNT; i++) {
        targets[i].frozen_until_ns = targets[i].cut_until_ns = 0;
        if (targets[i].is_dead)
            start(i);
    }
    run_for(SECONDS(15) + random_below(NS_PER_SECOND));
    if (!find_server())
        violation("nobody serves, although nothing is wrong");
    return find_server();
}

static void harm(struct target *target, uint64_t span_ns)
{
    uint64_t kind = random_below(3);
    target->is_dead |= kind == 0;
    *(kind == 1 ? &target->frozen_until_ns : &target->cut_until_ns) = world.now_ns + span_ns;
}

static uint64_t await_successor(const struct target *owner, uint64_t limit_ns,
                                const char *complaint)
{
    uint64_t began_ns = world.now_ns;
    for (const struct target *server; !(server = tick()) || server == owner;) {
        if (world.now_ns > began_ns + limit_ns)
            violation(complaint);
    }
    return world.now_ns - began_ns;
}

static void ask_for_handover(struct target *target)
{
    target->succession.asked_count++;
    target->is_woken = true;
}

static void check_promises(void)
{
    struct target *owner = settle();
    harm(owner, SECONDS(60));
    uint64_t took_ns = await_successor(owner, SECONDS(5), "a take-over took over 5 s");
    totals.longest_takeover_ms = MAX(totals.longest_takeover_ms, took_ns / NS_PER_MS);
    totals.takeovers++;

    ask_for_handover(owner = settle());
    await_successor(owner, 500 * NS_PER_MS, "a hand-over took over 0.5 s");
    totals.handovers++;

    owner = settle();
    uint64_t blocklistings = totals.blocklistings;
    world.stalled_until_ns = world.now_ns + random_below(SECONDS(30));
    run_for(SECONDS(30));
    if (settle() != owner || totals.blocklistings != blocklistings)
        violation("a stall of the cluster cost an owner its image");
    totals.stalls++;
}

static void make_chaos(void)
{
    world.is_sluggish = true;
    for (unsigned round = 0; round < 60; round++) {
        unsigned index = random_below(TARGET_COUNT), kind = random_below(8);
        struct target *target =
            random_below(2) ? find_server() ?: &targets[index] : &targets[index];
        if (targets[index].is_dead)
            start(index);
        else if (kind == 0)
            world.stalled_until_ns = world.now_ns + random_below(SECONDS(4));
        else if (kind == 1)
            ask_for_handover(target);
        else
            harm(target, SECONDS(2) + random_below(SECONDS(3)));
        run_for(random_below(SECONDS(16)));
    }
}

int main(int argc, char **argv)
{
    while (sabotage < SABOTAGE_COUNT &&
           strcmp(argc > 3 ? argv[3] : "", sabotage_names[sabotage]) != 0)
        sabotage++;
    if (argc < 3 || sabotage == SABOTAGE_COUNT)
        violation("usage: takeovers FIRST_SEED COUNT [SABOTAGE]");
    uint64_t first = strtoull(argv[1], NULL, 10), count = strtoull(argv[2], NULL, 10);
    for (uint64_t seed = first; seed < first + count; seed++) {
        memset(&world, 0, sizeof(world));
        world.seed = seed;
        world.random_state = scramble(seed);
        world.now_ns = NS_PER_SECOND;
        for (unsigned i = 0; i < TARGET_COUNT; i++)
            start(i);
        check_promises();
        make_chaos();
        settle();
    }
    printf("{\"takeovers\": %" PRIu64 ", \"handovers\": %" PRIu64 ", \"stalls\": %" PRIu64
           ", \"blocklistings\": %" PRIu64 ", \"longest_takeover_ms\": %" PRIu64 "}\n",
           totals.takeovers, totals.handovers, totals.stalls, totals.blocklistings,
           totals.longest_takeover_ms);
    return 0;
}
