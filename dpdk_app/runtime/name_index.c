#include "dpdk_app/runtime/name_index.h"

#include <search.h>
#include <string.h>

static int compare(const void *first, const void *second)
{
    return strcmp(((const struct indexed_name *)first)->text,
                  ((const struct indexed_name *)second)->text);
}

bool name_index_add(struct name_index *index, struct indexed_name *entry, const char *name)
{
    entry->text = name;
    struct indexed_name *const *place = tsearch(entry, &index->root, compare);
    if (!place || *place != entry)
        entry->text = NULL;
    return entry->text != NULL;
}

void name_index_remove(struct name_index *index, struct indexed_name *entry)
{
    if (entry->text)
        (void)tdelete(entry, &index->root, compare);
    entry->text = NULL;
}

void *name_index_find(const struct name_index *index, const char *name, size_t entry_offset)
{
    char *const *place = tfind(&(struct indexed_name){name}, &index->root, compare);
    return place ? *place - entry_offset : NULL;
}
