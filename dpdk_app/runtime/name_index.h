/* Finds things by name in logarithmic time. Control core only. */
#pragma once

#include <stdbool.h>

#include "common/util.h"

struct name_index {
    void *root;
};

/* Part of the thing. The name must last as long as it is indexed. */
struct indexed_name {
    const char *text;
};

/* False without memory, or if another has that name. */
bool name_index_add(struct name_index *index, struct indexed_name *entry, const char *name);
/* Does nothing to one that is not indexed. */
void name_index_remove(struct name_index *index, struct indexed_name *entry);
void *name_index_find(const struct name_index *index, const char *name, size_t entry_offset);

#define NAME_INDEX_FIND(index, name, type, member) \
    ((type *)name_index_find(index, name, offsetof(type, member)))
