/*
 * Work that may sleep for any length of time, done for the control core by other threads. A job
 * that is stuck holds up no other: more threads start while any job waits.
 */
#pragma once

#include "common/list.h"

struct background_job {
    void (*run)(struct background_job *job);  /* on another thread */
    void (*done)(struct background_job *job); /* afterwards, on the control core */
    struct list link;
};

/* Control core only. */
void background_start(struct background_job *job);
