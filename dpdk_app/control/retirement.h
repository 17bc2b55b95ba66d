/* What has been taken out of service, but may still be in use. Control core only. */
#pragma once

#include "common/list.h"
#include "common/util.h"

struct retirement {
    struct list link;
    uint64_t serial, began_ns;
    /* Asked every millisecond. True once it has ended the thing; it must not free this. */
    bool (*try_finish)(struct retirement *retirement);
};

/* Takes one that begins a block from malloc, and frees it in the end. */
void retirement_begin(struct retirement *retirement, bool (*try_finish)(struct retirement *));
/* The serial of the next to begin. */
uint64_t retirements_mark(void);
/* Whether any from the first mark up to the second is unfinished. */
bool retirements_pending(uint64_t first_mark, uint64_t end_mark);
