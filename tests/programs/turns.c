/*
 * turns COUNT ENTITY...: runs the scheduler on entities that always have work, and prints what each
 * was given. An entity is TENANT,LANE,COST, where a COST of 0 uses the whole budget.
 */
#include <stdio.h>
#include <stdlib.h>

#include "dpdk_app/sched/scheduler.h"

static struct busy_entity {
    struct sched_entity entity;
    size_t cost_bytes, served_bytes, largest_budget_bytes, last_turn, longest_gap;
} entities[64];
static size_t turn;

static size_t serve(struct sched_entity *entity, size_t budget_bytes)
{
    struct busy_entity *self = CONTAINER_OF(entity, struct busy_entity, entity);
    size_t cost_bytes = self->cost_bytes ? self->cost_bytes : budget_bytes;
    self->served_bytes += cost_bytes;
    if (self->last_turn)
        self->largest_budget_bytes = MAX(self->largest_budget_bytes, budget_bytes);
    self->longest_gap = MAX(self->longest_gap, turn - self->last_turn);
    self->last_turn = turn;
    entity_wake(entity);
    return cost_bytes;
}

int main(int argc, char **argv)
{
    static struct scheduler scheduler;
    scheduler_init(&scheduler);
    for (int i = 0; i + 2 < argc; i++) {
        char *next;
        unsigned long tenant = strtoul(argv[i + 2], &next, 10);
        unsigned long lane = strtoul(next + 1, &next, 10);
        entities[i].cost_bytes = strtoul(next + 1, NULL, 10);
        entities[i].entity = (struct sched_entity){
            .share = scheduler_share(&scheduler, tenant, lane), .serve = serve};
        entity_wake(&entities[i].entity);
    }
    for (turn = 1; turn <= strtoul(argv[1], NULL, 10); turn++)
        scheduler_run_turn(&scheduler, turn * NS_PER_US);
    for (int i = 0; i + 2 < argc; i++)
        printf("%zu %zu %zu\n", entities[i].served_bytes, entities[i].largest_budget_bytes,
               entities[i].longest_gap);
    return 0;
}
