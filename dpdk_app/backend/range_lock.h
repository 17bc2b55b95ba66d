/*
 * Keeps overlapping reads and writes apart, across cores, without ever blocking one. A volume's
 * 4 KiB granules map onto a table of stripes, each a first-come reader-writer ticket lock. A claim
 * takes its stripes in table order, so claims cannot deadlock.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct stripe {
    atomic_uint next_ticket, read_turn, write_turn;
    uint64_t write_epoch; /* see range_stamp */
};

struct range_lock {
    struct stripe *stripes;
    uint32_t stripe_count; /* a power of two */
    bool needed;           /* false when one core does every access at once */
};

struct range_claim {
    struct range_lock *lock;
    uint32_t first, count, held_count;
    uint32_t ticket;
    bool has_ticket, writing;
};

bool range_lock_init(struct range_lock *lock, uint32_t stripe_count, bool needed);
void range_lock_destroy(struct range_lock *lock);

struct range_claim range_claim(struct range_lock *lock, uint64_t offset, uint64_t bytes,
                               bool writing);

/* Advances a claim; true once it is held. A claim that has begun must be held and released. */
bool range_acquire(struct range_claim *claim);

/* Holds a reading claim at once, or leaves nothing behind. */
bool range_try_read(struct range_claim *claim);

void range_release(struct range_claim *claim);

/* For a held writing claim: the latest epoch in which any of its stripes was written. */
uint64_t range_last_epoch(const struct range_claim *claim);
void range_stamp(const struct range_claim *claim, uint64_t epoch);
