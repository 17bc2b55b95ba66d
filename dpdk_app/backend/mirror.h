/*
 * Copies a volume to another while hosts use it, until the two are level. Hosts never wait for the
 * destination's disk: their writes only mark what must be copied again. Control core only.
 */
#pragma once

#include "dpdk_app/backend/volume.h"

enum mirror_stage {
    MIRROR_MAPPING,
    MIRROR_COPYING,    /* all data, once */
    MIRROR_SYNCING,    /* so that the last sync is short */
    MIRROR_CONVERGING, /* writes are slowed if they outrun the copy */
    MIRROR_FINISHING,  /* writes are held from here on */
    MIRROR_SEALING,
    MIRROR_LEVEL, /* the destination durably holds every write that has completed */
    MIRROR_FAILED,
    MIRROR_ENDED, /* it only waits for its own I/O */
};

struct mirror_facts {
    struct volume *source, *destination;
    enum mirror_stage stage;
    uint64_t copied_bytes;
    struct failure why;
};

/* The destination must read as zeroes, and nothing else may use it. */
bool mirror_start(struct volume *source, struct volume *destination, struct failure *why);
const struct mirror_facts *mirror_facts(const struct mirror *mirror);
uint64_t mirror_left_bytes(const struct mirror *mirror);
/* Lets the source's commands go on. The volumes lose their `mirror` later. */
void mirror_end(struct mirror *mirror);
