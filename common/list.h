/* An intrusive list whose nodes know whether they are linked and can leave without naming it. */
#pragma once

#include <stdbool.h>

#include "common/util.h"

/* A list's head, or a node. A zeroed node is unlinked. */
struct list {
    struct list *next, *previous;
};

static inline void list_init(struct list *head)
{
    head->next = head->previous = head;
}

static inline bool list_empty(const struct list *head)
{
    return head->next == head;
}

static inline bool list_linked(const struct list *node)
{
    return node->next != NULL;
}

static inline void list_remove(struct list *node)
{
    if (!list_linked(node))
        return;
    node->previous->next = node->next;
    node->next->previous = node->previous;
    node->next = node->previous = NULL;
}

static inline void list_link_between(struct list *previous, struct list *node, struct list *next)
{
    *node = (struct list){next, previous};
    previous->next = next->previous = node;
}

/* These two move the node from whichever list it is in. */
static inline void list_append(struct list *head, struct list *node)
{
    list_remove(node);
    list_link_between(head->previous, node, head);
}

static inline void list_prepend(struct list *head, struct list *node)
{
    list_remove(node);
    list_link_between(head, node, head->next);
}

/* The item whose link follows `node`, or NULL at the end. */
static inline void *list_item_after(const struct list *head, const struct list *node,
                                    size_t link_offset)
{
    return node->next == head ? NULL : (char *)node->next - link_offset;
}

#define LIST_FRONT(head, type, member) ((type *)list_item_after(head, head, offsetof(type, member)))

/* The body may unlink `item`, and no other node. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` form a declaration */
#define LIST_EACH(item, head, type, member)                                                  \
    for (type *item = LIST_FRONT(head, type, member), *item##_next;                          \
         item &&                                                                             \
         (item##_next = list_item_after(head, &item->member, offsetof(type, member)), true); \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
