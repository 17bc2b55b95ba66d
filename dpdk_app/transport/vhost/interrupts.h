/*
 * Signals a guest's eventfd. Its owner could make a plain write to it block, and so stop a core.
 * The end of an asynchronous I/O signals one too, and never waits.
 */
#pragma once

#include "dpdk_app/runtime/core.h"

/* Control core, before any is sent. */
bool interrupts_prepare(struct failure *why);
void interrupt_send(const struct core *core, int event_fd);
