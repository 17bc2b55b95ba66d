#include "dpdk_app/backend/rbd/succession.h"

#include <errno.h>
#include <stddef.h>

#define OWNER_INTERVAL_NS NS_PER_SECOND
#define STANDBY_INTERVAL_NS (400 * NS_PER_MS)
#define HURRIED_INTERVAL_NS (100 * NS_PER_MS)
/* An owner that is alive has watched again by then. */
#define GRACE_NS (500 * NS_PER_MS)
/* After the cluster itself has stalled, every client has to, so each gets longer. */
#define GRACE_AFTER_TROUBLE_NS (5 * NS_PER_SECOND)
#define TROUBLE_MEMORY_NS (10 * NS_PER_SECOND)
/* What a standby leaves to one that is better placed. */
#define DEFERENCE_NS (700 * NS_PER_MS)
#define HEIR_PATIENCE_NS (3 * NS_PER_SECOND)
#define MOVE_INTERVAL_NS (200 * NS_PER_MS)

static uint64_t after(struct succession *self, uint64_t interval_ns)
{
    return self->ops->now_ns(self) + interval_ns;
}

static void note_holding(struct succession *self, bool holds_lock)
{
    self->workload->owned_count += holds_lock - self->holds_lock;
    self->holds_lock = holds_lock;
    self->vacant_since_ns = 0;
}

void succession_resign(struct succession *self)
{
    note_holding(self, false);
    self->ops->leave(self);
}

static uint64_t start_again(struct succession *self)
{
    succession_resign(self);
    return after(self, STANDBY_INTERVAL_NS);
}

static bool is_willing(const struct peer *peer)
{
    return !peer->is_silent && !peer->is_leaving;
}

static bool is_better_placed(const struct succession *self, const struct peer *one,
                             const struct peer *other)
{
    const uint64_t mixer = 0x9e3779b97f4a7c15;
    if (one->declines != other->declines)
        return other->declines;
    if (one->load != other->load)
        return one->load < other->load;
    return (one->id ^ self->salt) * mixer < (other->id ^ self->salt) * mixer;
}

/* ---- An owner ---- */

static const struct peer *choose_heir(const struct succession *self, const struct roll *roll)
{
    const struct peer *best = NULL;
    for (const struct peer *peer = roll->peers; peer < roll->peers + roll->count; peer++) {
        if (is_willing(peer) && (!best || (peer->has_our_hosts != best->has_our_hosts
                                               ? peer->has_our_hosts
                                               : is_better_placed(self, peer, best))))
            best = peer;
    }
    return best;
}

static int await_heir(struct succession *self)
{
    const struct succession_ops *ops = self->ops;
    for (uint64_t deadline_ns = after(self, HEIR_PATIENCE_NS); ops->now_ns(self) < deadline_ns;) {
        struct holder holder;
        int error = ops->find_holder(self, &holder);
        if (error || holder.id)
            return error;
        ops->rest(self, after(self, 10 * NS_PER_MS));
    }
    return -ETIMEDOUT;
}

static int hand_over(struct succession *self, uint64_t heir)
{
    const struct succession_ops *ops = self->ops;
    int error = ops->stop_serving(self);
    if (error)
        return error;
    if ((error = ops->release(self))) {
        succession_resign(self);
        return error;
    }
    note_holding(self, false);
    self->sees_holder = true;
    return ops->call_roll(self, heir, &(struct roll){0}) ?: await_heir(self);
}

/* One image moves at a time, so that each decision has the loads that the last one left. */
static bool evens_out(struct succession *self, const struct peer *heir)
{
    uint64_t due_ns = self->workload->next_move_ns;
    return heir->has_our_hosts && !heir->declines &&
           heir->load + 2 <= self->workload->owned_count && self->ops->now_ns(self) >= due_ns &&
           atomic_compare_exchange_strong(&self->workload->next_move_ns, &due_ns,
                                          after(self, MOVE_INTERVAL_NS));
}

static void answer(struct succession *self, unsigned asked_count, int error)
{
    if (asked_count == self->answered_count)
        return;
    self->handover_error = error;
    self->answered_count = asked_count;
}

static uint64_t keep(struct succession *self)
{
    const struct succession_ops *ops = self->ops;
    unsigned asked_count = self->asked_count;
    struct holder holder;
    if (ops->find_holder(self, &holder) || holder.id != self->id)
        return start_again(self);
    int error = ops->is_serving(self) ? 0 : ops->serve(self);
    if (error)
        return error == -EAGAIN ? after(self, HURRIED_INTERVAL_NS) : start_again(self);
    struct roll roll;
    if (ops->call_roll(self, 0, &roll))
        return after(self, HURRIED_INTERVAL_NS);
    const struct peer *heir = choose_heir(self, &roll);
    if (asked_count != self->answered_count) {
        self->declines = heir != NULL;
        answer(self, asked_count, heir ? hand_over(self, heir->id) : -ENODEV);
    } else if (heir && evens_out(self, heir)) {
        (void)hand_over(self, heir->id);
    }
    return after(self, ops->is_serving(self) ? OWNER_INTERVAL_NS : 0);
}

/* ---- A standby ---- */

static bool is_on_roll(const struct roll *roll, uint64_t id)
{
    for (unsigned i = 0; i < roll->count; i++) {
        if (roll->peers[i].id == id)
            return true;
    }
    return false;
}

static uint64_t patience_ns(struct succession *self, const struct holder *holder,
                            const struct roll *roll)
{
    const struct peer own = {self->id, self->workload->owned_count, .declines = self->declines};
    uint64_t deference_ns = 0, troubled_ns = self->ops->troubled_ns(self);
    for (const struct peer *peer = roll->peers; peer < roll->peers + roll->count; peer++) {
        if (is_willing(peer) && is_better_placed(self, peer, &own))
            deference_ns = DEFERENCE_NS;
    }
    if (!holder->id)
        return deference_ns;
    bool was_troubled = troubled_ns && troubled_ns + TROUBLE_MEMORY_NS > self->vacant_since_ns;
    if (was_troubled) /* and the count begins when that was over */
        self->vacant_since_ns = MAX(self->vacant_since_ns, troubled_ns);
    return deference_ns + (was_troubled ? GRACE_AFTER_TROUBLE_NS : GRACE_NS);
}

/*
 * A target that watches again then looks for an accusation; here we accuse, and then look for its
 * watch. So either we see it, or it never serves again, even from what it remembers of the image.
 */
static int depose(struct succession *self, const struct holder *holder)
{
    const struct succession_ops *ops = self->ops;
    struct roll roll = {0};
    int error =
        holder->is_target ? ops->accuse(self, holder->id) ?: ops->call_roll(self, 0, &roll) : 0;
    return error ?: is_on_roll(&roll, holder->id) ? -EBUSY : ops->depose(self, holder->id);
}

static uint64_t take(struct succession *self, const struct holder *holder)
{
    int error = (holder->id ? depose(self, holder) : 0) ?: self->ops->take(self);
    self->vacant_since_ns = 0;
    if (error)
        return error == -EBUSY ? after(self, HURRIED_INTERVAL_NS) : start_again(self);
    note_holding(self, true);
    self->declines = self->sees_holder = false;
    error = self->ops->serve(self);
    return error && error != -EAGAIN ? start_again(self) : after(self, 0);
}

static uint64_t stand_by(struct succession *self)
{
    const struct succession_ops *ops = self->ops;
    answer(self, self->asked_count, 0);
    if (atomic_exchange(&self->is_heir, false) && !self->is_leaving)
        return take(self, &(struct holder){0});
    struct roll roll;
    struct holder holder;
    if (ops->find_holder(self, &holder) || ops->call_roll(self, 0, &roll))
        return start_again(self);
    self->sees_holder =
        holder.id && (holder.is_target ? is_on_roll(&roll, holder.id) : !holder.has_left);
    if (holder.id == self->id) /* a client that failed to let go */
        return start_again(self);
    if (self->sees_holder || self->is_leaving) {
        self->vacant_since_ns = 0;
        return after(self, STANDBY_INTERVAL_NS);
    }
    if (!self->vacant_since_ns || self->vacancy_id != holder.id) {
        self->vacant_since_ns = ops->now_ns(self);
        self->vacancy_id = holder.id;
    }
    uint64_t wait_ns = patience_ns(self, &holder, &roll), due_ns = self->vacant_since_ns + wait_ns;
    return ops->now_ns(self) < due_ns ? MIN(due_ns, after(self, STANDBY_INTERVAL_NS))
                                      : take(self, &holder);
}

uint64_t succession_step(struct succession *self)
{
    if (!self->ops->is_watching(self)) {
        self->vacant_since_ns = 0;
        if (self->ops->join(self))
            return start_again(self);
    }
    return self->holds_lock ? keep(self) : stand_by(self);
}
