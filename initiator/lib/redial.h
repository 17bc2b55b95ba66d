/* Tries for a new link until it has one, in a thread, so that the application's calls never block.
 */
#pragma once

#include "initiator/lib/link.h"

struct redial;

/*
 * `lost` is closed. Its writes might still be stored until `stale_until_ns`, so the new link is
 * held back until then, unless the target fences them. `memory_fd` stays the caller's.
 */
struct redial *redial_start(const struct link *lost, bool from_vm, int memory_fd,
                            uint64_t stale_until_ns);
/* True when it is over: with a link, or with NULL and the refusal. */
bool redial_poll(struct redial *redial, struct link **link, struct failure *why);
/* Why the latest attempt failed. */
struct failure redial_cause(struct redial *redial);
/* Never waits for the thread. */
void redial_release(struct redial *redial);
